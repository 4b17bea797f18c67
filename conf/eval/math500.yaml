# MATH-500: 500 of MATH's test problems.
benchmarks: [math500]
