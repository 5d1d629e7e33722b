"""The programs that the benchmarks start and attach to."""
