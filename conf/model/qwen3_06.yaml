# @package _global_
model:
  name: qwen3_06
  path: Qwen/Qwen3-0.6B
  revision: c1899de289a04d12100db370d81485cdf75e47ca

prompt:
  chat_template_kwargs:
    enable_thinking: false  # its thoughts rarely end within the paper's 512 tokens
