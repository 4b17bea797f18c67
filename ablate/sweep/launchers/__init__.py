"""Where the cells of a sweep run: in this process, in processes of their own, or as Slurm jobs."""
