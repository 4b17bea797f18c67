# MATH: all 5,000 test problems.
benchmarks: [math]
