"""Parameters and columns to per-row scores."""
