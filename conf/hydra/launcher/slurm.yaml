# A Slurm job for each cell, requeued on preemption and at the time limit. Set the partition and the account of your site.
defaults:
  - submitit_slurm

_target_: hydra_plugins.ablate_slurm.AblateSlurmLauncher
timeout_min: 240
max_num_timeout: 1000  # at submitit's default of 0, a job that reaches its time limit is never requeued
signal_delay_s: 120  # the cell is told to save this long before the limit
# sbatch refuses each of these two beside the keys that follow it, so they are null if one of those is set.
gpus_per_node: ${unless_set:${processes},${gpus_in:${.gres}},${.gpus_per_task}}
cpus_per_task: ${unless_set:8,${.cpus_per_gpu}}
mem_gb: null  # null follows the estimate of `check`, unless mem_per_gpu or mem_per_cpu is set
stderr_to_stdout: true
additional_parameters:
  requeue: true
