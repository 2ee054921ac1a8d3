"""Accuracy of every method, on simulated and real data: `python -m benchmarks.quality [PART...]`."""
