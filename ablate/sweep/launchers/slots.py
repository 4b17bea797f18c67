"""Which cells may run at the same time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """What one cell needs of the machine."""

    threads: int  # of all its ranks together
    gpus: int


@dataclass(frozen=True)
class Machine:
    """What this machine has, and what the pending cells need of it."""

    cores: int
    gpus: int
    demands: list[Demand]


class Slots:
    """The machine's room for cells. `workers` overrides what the cores allow, but never puts two cells on one GPU."""

    def __init__(self, machine: Machine, workers: int | None, environment: Mapping[str, str] | None = None) -> None:
        # The GPUs were counted under the job's own environment.
        visible = (os.environ | dict(environment or {})).get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else range(machine.gpus)
        self._gpus = [str(name).strip() for name in names][: machine.gpus]
        self._cores, self._workers = machine.cores, workers
        self._taken: dict[int, tuple[Demand, list[str]]] = {}

    def take(self, index: int, demand: Demand) -> dict[str, str] | None:
        """Reserve room for a cell and return its environment, or None if there is no room now."""
        free = [gpu for gpu in self._gpus if all(gpu not in taken for _, taken in self._taken.values())]
        threads = demand.threads + sum(each.threads for each, gpus in self._taken.values() if not gpus)
        has_cores = bool(self._workers) or not self._taken or threads <= self._cores
        has_room = len(free) >= demand.gpus if demand.gpus else has_cores
        if not has_room or len(self._taken) == self._workers:
            return None
        self._taken[index] = demand, free[: demand.gpus]
        return {"CUDA_VISIBLE_DEVICES": ",".join(free[: demand.gpus])} if demand.gpus else {}

    def free(self, index: int) -> None:
        del self._taken[index]
