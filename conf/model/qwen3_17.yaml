# @package _global_
model:
  name: qwen3_17
  path: Qwen/Qwen3-1.7B
  revision: 70d244cc86ccca08cf5af4e1e306ecf908b1ad5e

prompt:
  chat_template_kwargs:
    enable_thinking: false  # its thoughts rarely end within the paper's 512 tokens
