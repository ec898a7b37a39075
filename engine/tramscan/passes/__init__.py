"""Passes over the data: a function of one chunk, a merge, and who maps them."""
