# Train only.
benchmarks: []
