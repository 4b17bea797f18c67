# The nine benchmarks of the paper's three tables: 11,257 problems.
benchmarks: [gsm8k, math, gaokao2023en, olympiadbench, amc23, cmath, cn_middle_school, mmlu_stem, gaokao2024]
