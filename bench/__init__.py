"""Benchmarks and simulations. `python -m bench` times tramscan beside its peers."""
