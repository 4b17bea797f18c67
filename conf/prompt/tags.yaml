system: >-
  Work through the problem step by step between <think> and </think>.
  Then give only the final answer between <answer> and </answer>.
template: '{question}'
format: tags
hints:
  choice: Give the letter of the right option as the final answer.
  chinese: 请用中文逐步推理，最后给出答案。若有多个空，请按顺序写在一起，用分号隔开。
  chinese_choice: 请用中文逐步推理，最后以正确选项的字母作为答案。若有多个正确选项，请全部写出。
