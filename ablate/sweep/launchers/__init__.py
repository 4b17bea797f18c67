"""Where the cells of a sweep run: in this process, in processes of their own, as Slurm jobs or as Ray tasks."""
