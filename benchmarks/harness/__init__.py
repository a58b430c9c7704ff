"""What the benchmarks share: a server, data, processes, load and results."""
