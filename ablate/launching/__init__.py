"""Running the cells of a sweep: each in a process of its own, here or through Slurm."""
