"""Independent oracles and generated scans, which the tests and the benchmarks share."""
