"""From benchmarks to graded answers."""
