# A Slurm job for each cell, requeued on preemption and at the time limit. Set the partition and the account of your site.
defaults:
  - submitit_slurm

_target_: hydra_plugins.ablate_slurm.AblateSlurmLauncher
timeout_min: 240
max_num_timeout: 1000  # at submitit's default of 0, a job that reaches its time limit is never requeued
signal_delay_s: 120  # the cell is told to save this long before the limit
gpus_per_node: ${processes}
cpus_per_task: 8
mem_gb: 48
stderr_to_stdout: true
additional_parameters:
  requeue: true
