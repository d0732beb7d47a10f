"""Benchmarks: `python -m tests.bench`. pytest does not collect them."""
