# 1,000 held-out sums, sampled at temperature 1. Greedy accuracy stands beside it, since it can hide what sampling shows.
benchmarks: [toy, toy_greedy]
max_new_tokens: 48
