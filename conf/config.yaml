# With no overrides, every value is the paper's or our reading of it. docs/keys.md explains each key.
defaults:
  - schema
  - _self_
  - objective: grpo
  - data: gsm8k
  - prompt: boxed
  - eval: paper
  - engine: auto
  # These two come last, so that their files may bring settings for the groups above.
  - model: qwen05
  - sweep: null
  - override hydra/launcher: ablate
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
label: null  # names a variant: it follows the objective's name in folders, W&B and the report
output_dir: outputs
sweep_name: null  # names the W&B group and the summary's folder; null derives it from the command
device: auto
fast_paths: true  # false sends Llama, Qwen2 and Qwen3 through transformers' own forward pass, like other architectures
processes: 1  # data-parallel processes for one cell, each with its own GPU if there are GPUs
cells_per_gpu: 1  # cells of a sweep that share each GPU, and its memory in equal parts
threads: null  # CPU threads in each process; null follows the model's size, and a resumed cell keeps its number

reward:
  format: 0.1
  correct: 1.0
  verifier: null  # your own function in the grader's place, for training and for your own test problems
  control: none  # a placebo in place of correctness: random, format, flipped or majority
  functions: []  # your own, with TRL's signature, as file.py:name or module:name
  weights: null  # one for each function; null is 1 for all
  conversational: null  # whether they get messages rather than strings; null is where the file's prompts are chats

train:
  steps: null  # null is one epoch, or with max_tokens as many as that takes
  max_tokens: null  # stop after the step in which so many tokens have been generated

  # These three follow `rl` below, or `sft` if the objective trains on solutions. Setting one sets it for both.
  prompts_per_step: ${train.${family:${objective.source}}.prompts_per_step}
  learning_rate: ${train.${family:${objective.source}}.learning_rate}
  schedule: ${train.${family:${objective.source}}.schedule}
  rl:
    prompts_per_step: 24
    learning_rate: ${lora_or_full:${model.finetune},1.0e-5,1.0e-6}
    schedule: constant
  sft:
    prompts_per_step: 8
    learning_rate: ${lora_or_full:${model.finetune},1.0e-4,1.0e-5}
    schedule: linear

  warmup_steps: 5
  weight_decay: 0.0
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1.0e-8
  max_grad_norm: 1.0

  group_size: 8
  temperature: 1.0
  max_new_tokens: 512
  stop: null  # strings that end a completion; null stops only after examples in plain text
  updates_per_rollout: 1
  minibatches: 1
  rollout_lag: 0  # each step samples from the policy of so many steps before

  # These change memory, speed and logs, not the experiment.
  sharding: none  # fsdp splits the weights, their gradients and the optimiser over the `processes`
  micro_batch_tokens: null  # null is 400 to 2,048 on a CPU, by the model's size, and 8,192 on a GPU
  gradient_checkpointing: null  # null is only where the activations would take over a third of the memory
  logged_samples: 4
  checkpoint_every: 25  # steps
  checkpoint_minutes: 10
  keep_adapter_every: null  # steps; eval.every can evaluate these adapters later

wandb:
  mode: auto  # online with a key, else offline
  project: ${oc.env:WANDB_PROJECT,ablate}
  entity: null
  wait: 30  # seconds that a finished cell waits for the server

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
        python -m ablate compare objective=A,B [overrides]   tune each, and add runs until the answer is known
        python -m ablate why A B [overrides]                 which settings account for the gap?
        python -m ablate check [--measure] [overrides]       will it run here, and what will it cost?
        python -m ablate explain objective=A,B               their formulas, and how alike their gradients are
        python -m ablate download [overrides]                fetch the models and the data ahead
        python -m ablate status [OUTPUT_DIR] [--json]        where each cell stands
        python -m ablate report [OUTPUT_DIR] [--out DIR]     findings, tables, figures and a page
        python -m ablate export CELL_DIR --out DIR           a merged model
        python -m ablate dashboard [OUTPUT_DIR]              build a W&B workspace
        python -m ablate upload [OUTPUT_DIR]                 send cells to W&B from their files
        python -m ablate grade FILE.jsonl                    grade rows of gold and response
        python -m ablate regrade [OUTPUT_DIR]                grade stored answers again
    footer: |
      Add `--cfg job --resolve` to a command without -m to see its settings without running it.
