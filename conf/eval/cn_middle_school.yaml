# CN-Middle-School: 101 problems in Chinese, some multiple choice.
benchmarks: [cn_middle_school]
