# AMC 2023: 40 problems.
benchmarks: [amc23]
