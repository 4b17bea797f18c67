# 500 held-out seeds of an environment that makes its own problems, sampled at temperature 1.
benchmarks: [env]
