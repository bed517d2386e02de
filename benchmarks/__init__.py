"""Tensmith beside its peers. `python -m benchmarks GROUP` prints a table."""
