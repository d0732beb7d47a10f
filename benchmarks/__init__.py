"""Benchmarks (`python -m benchmarks`) and evaluations (`benchmarks.eval`, `benchmarks.dojo`)."""
