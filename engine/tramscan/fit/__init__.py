"""The classical fit and its standard errors."""
