"""Frozen parameters and their versioned, pickle-free file."""
