"""The fast path for Llama and Qwen2: a forward and a backward pass of our own over packed tokens."""
