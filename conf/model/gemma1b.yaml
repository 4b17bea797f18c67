# Gated: accept its licence on huggingface.co, then run `hf auth login` or set HF_TOKEN.
name: gemma1b
path: google/gemma-3-1b-it
revision: dcc83ea841ab6100d6b47a070329e1ba4cf78752
