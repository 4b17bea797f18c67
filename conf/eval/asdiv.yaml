# ASDiv: 2,215 word problems, greedy.
benchmarks: [asdiv]
