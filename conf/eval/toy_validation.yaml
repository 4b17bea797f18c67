# 1,000 other held-out sums, sampled at temperature 1, on which to choose settings.
benchmarks: [toy_validation]
max_new_tokens: 48
