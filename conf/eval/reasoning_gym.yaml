# 300 test problems of the task that is trained on, or of eval.task.
benchmarks: [reasoning_gym]
