"""What torchrun or `accelerate launch` tells a process. Nothing here imports torch."""

import os


def launched_ranks() -> tuple[int, int, int] | None:
    """Return the rank, the world size and the local rank, or None unless this is one of several launched processes."""
    if int(os.environ.get("WORLD_SIZE") or 1) < 2 or not {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= set(os.environ):
        return None
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_RANK"])
