# Gaokao2023-Math-En: 385 problems, some multiple choice.
benchmarks: [gaokao2023en]
