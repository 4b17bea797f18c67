# SVAMP: 1,000 word problems, greedy.
benchmarks: [svamp]
