# vLLM on the trainer's GPU. It is the extra `vllm`.
name: vllm
