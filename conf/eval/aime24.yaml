# AIME 2024: 30 problems.
benchmarks: [aime24]
