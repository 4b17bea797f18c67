"""The training loop and the trainer, with their schedule, micro-batches, checkpoints and metrics."""
