# Your own problems: set eval.path, or name several files under eval.files.
benchmarks: [file]
