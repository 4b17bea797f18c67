# The paper's grid: 3 models × 6 methods, and each model untrained. It takes days of GPU time. Add seed=0,1,2 for more seeds.
sweep_name: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: qwen05,qwen15,llama1b
      objective: base,sft,raft,reinforce,grpo_pos,grpo,rgra
