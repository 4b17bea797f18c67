# MMLU-STEM: 3,018 multiple-choice questions.
benchmarks: [mmlu_stem]
