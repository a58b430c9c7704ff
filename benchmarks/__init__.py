"""Timings of the real processes on a real PostgreSQL. Run `python -m benchmarks --help`."""
