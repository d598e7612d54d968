"""Independent implementations and measured scans, shared by tests and benchmarks."""
