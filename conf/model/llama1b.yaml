# Gated: accept its licence on huggingface.co, then run `hf auth login` or set HF_TOKEN.
name: llama1b
path: meta-llama/Llama-3.2-1B-Instruct
revision: 9213176726f574b556790deb65791e0c5aa438b6
