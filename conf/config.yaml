# With no overrides, every value is the paper's or our reading of it. docs/keys.md explains each key.
defaults:
  - schema
  - _self_
  - objective: grpo
  - data: gsm8k
  - prompt: boxed
  - eval: paper
  - engine: auto
  # These three come last, so that their files may bring settings for the groups above.
  - env: none
  - model: qwen05
  - sweep: null
  - override hydra/launcher: ablate
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
label: null
output_dir: outputs
sweep_name: null
tensorboard: false
device: auto
fast_paths: true
processes: 1
cells_per_gpu: 1
threads: null

reward:
  format: 0.1
  correct: 1.0
  verifier: null
  control: none
  functions: []
  weights: null
  conversational: null

train:
  steps: null
  max_tokens: null

  # These three follow `rl` below, or `sft` if the objective trains on solutions. Setting one sets it for both.
  prompts_per_step: ${train.${family:${objective.source}}.prompts_per_step}
  learning_rate: ${train.${family:${objective.source}}.learning_rate}
  schedule: ${train.${family:${objective.source}}.schedule}
  # Their default rates are those of AdamW, SGD and Muon with LoRA, and then of the same in full fine-tuning.
  rl:
    prompts_per_step: 24
    learning_rate: ${lora_or_full:${model.finetune},${by_optimizer:${train.optimizer},1.0e-5,1.0,1.0e-5},${by_optimizer:${train.optimizer},1.0e-6,0.1,1.0e-6}}
    schedule: constant
  sft:
    prompts_per_step: 8
    learning_rate: ${lora_or_full:${model.finetune},${by_optimizer:${train.optimizer},1.0e-4,0.1,1.0e-4},${by_optimizer:${train.optimizer},1.0e-5,0.01,1.0e-5}}
    schedule: linear
  critic_learning_rate: ${lora_or_full:${model.finetune},1.0e-4,1.0e-5}

  warmup_steps: 5
  weight_decay: 0.0
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1.0e-8
  max_grad_norm: 1.0

  group_size: 8
  temperature: 1.0
  max_new_tokens: 512
  stop: null
  updates_per_rollout: 1
  minibatches: 1
  rollout_lag: 0

  sharding: none
  micro_batch_tokens: null
  gradient_checkpointing: null
  logged_samples: 4
  checkpoint_every: 25
  checkpoint_minutes: 10
  keep_adapter_every: null

wandb:
  mode: auto
  project: ${oc.env:WANDB_PROJECT,ablate}
  entity: null
  wait: 30

hydra:
  # Cells make their own folders. Hydra's own holds only Slurm's logs and a sweeper's pick.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${expanduser:${output_dir}}/.hydra
    subdir: .
  job:
    name: ablate
    chdir: false
  help:
    header: |
      ablate: find out which part of an RL loss for language models matters.

        python -m ablate model=smol135 objective=rgra        train one cell, then evaluate it
        python -m ablate -m objective=grpo,rgra seed=0,1,2   every combination
        python -m ablate -m sweep=quickstart                 a named sweep; overrides still apply
        python -m ablate -m recipe=a.yaml,b.yaml             recipes from files, which may have stages
        python -m ablate fork CELL_DIR --step N [overrides]  go back to a step, and go on with changes
        python -m ablate compare objective=A,B [overrides]   tune each, and add runs until the answer is known
        python -m ablate why A B [overrides]                 which settings account for the gap?
        python -m ablate check [--measure] [overrides]       will it run here, and what will it cost?
        python -m ablate explain objective=A,B               their formulas, and how alike their gradients are
        python -m ablate import FILE [--out RECIPE]          the recipe of a TRL or verl config
        python -m ablate download [overrides]                fetch the models and the data ahead
        python -m ablate status [OUTPUT_DIR] [--json]        where each cell stands
        python -m ablate report [OUTPUT_DIR] [--out DIR]     findings, tables, figures and a page
        python -m ablate watch [OUTPUT_DIR] [--port N]       that page, kept current while cells run
        python -m ablate export CELL_DIR --out DIR           a merged model
        python -m ablate dashboard [OUTPUT_DIR]              build a W&B workspace
        python -m ablate upload [OUTPUT_DIR]                 send cells to W&B from their files
        python -m ablate grade FILE.jsonl                    grade rows of gold and response
        python -m ablate regrade [OUTPUT_DIR]                grade stored answers again
    footer: |
      Add `--cfg job --resolve` to a command without -m to see its settings without running it.
      docs/keys.md says what each key means.
