"""Answer quality: the planner and the plain tool loop on checkable tasks. Run `python -m benchmarks.eval`."""
