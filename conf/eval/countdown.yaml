# 1,000 Countdown puzzles whose numbers are in no training puzzle.
benchmarks: [countdown]
