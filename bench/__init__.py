"""Benchmarks, and the commands that compare and record them. See docs/benchmarking.md."""
