# 300 held-out word problems, sampled at temperature 1 and greedy.
benchmarks: [stories, stories_greedy]
max_new_tokens: 32
