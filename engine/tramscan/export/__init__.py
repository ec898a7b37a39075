"""Fitted tramdag flows to parameters; the only importer of Torch."""
