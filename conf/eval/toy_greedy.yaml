benchmarks: [toy_greedy]
max_new_tokens: 48
