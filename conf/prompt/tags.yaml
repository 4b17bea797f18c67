system: >-
  Work through the problem step by step between <think> and </think>.
  Then give only the final answer between <answer> and </answer>.
template: '{question}'
format: tags
