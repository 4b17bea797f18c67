"""What torchrun or `accelerate launch` tells a process. Nothing here imports torch."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    rank: int = 0  # the leader's is 0
    size: int = 1
    local_rank: int = 0  # on its machine, and so its GPU


def launched() -> Place | None:
    """None unless this is one of several processes that a launcher started."""
    if int(os.environ.get("WORLD_SIZE") or 1) < 2 or not {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= set(os.environ):
        return None
    return Place(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))


def team_size(processes: int) -> int:
    """A launcher's number wins over the key `processes`."""
    place = launched()
    return place.size if place else processes
