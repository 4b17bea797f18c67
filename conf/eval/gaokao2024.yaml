# Gaokao2024: 119 problems in Chinese, from three files, most multiple choice.
benchmarks: [gaokao2024]
