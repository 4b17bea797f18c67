"""Finding and loading a model, its tokenizer, its LoRA adapter and its log-probabilities."""
