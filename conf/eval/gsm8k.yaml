# The test split: 1,319 problems, greedy.
benchmarks: [gsm8k]
