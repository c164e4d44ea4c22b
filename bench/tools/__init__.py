"""What times the benchmarks, and what the commands of `python -m bench` are made of."""
