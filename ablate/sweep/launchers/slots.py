"""Which cells may run at the same time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Demand:
    """What one cell needs of the machine."""

    threads: int  # of all its ranks together
    gpus: int
    memory: float = 0.0  # in bytes, of all its ranks together, if it runs on the CPU
    gpu_share: Fraction = Fraction(1)  # of each of its GPUs


@dataclass(frozen=True)
class Machine:
    """What this machine has, and what the pending cells need of it."""

    cores: int
    gpus: int
    demands: list[Demand]
    memory: float = float("inf")  # free, in bytes


class Slots:
    """The machine's room for cells. `workers` overrides what the cores and the memory allow, but not the GPUs."""

    def __init__(self, machine: Machine, workers: int | None, environment: Mapping[str, str] | None = None) -> None:
        # The GPUs were counted under the job's own environment.
        visible = (os.environ | dict(environment or {})).get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else range(machine.gpus)
        self._gpus = [str(name).strip() for name in names][: machine.gpus]
        self._machine, self._workers = machine, workers
        self._taken: dict[int, tuple[Demand, list[str]]] = {}

    def take(self, index: int, demand: Demand) -> dict[str, str] | None:
        """Reserve room for a cell and return its environment, or None if there is no room now."""
        load = {gpu: sum(each.gpu_share for each, gpus in self._taken.values() if gpu in gpus) for gpu in self._gpus}
        free = sorted((gpu for gpu in load if load[gpu] + demand.gpu_share <= 1), key=load.__getitem__)
        has_room = len(free) >= demand.gpus if demand.gpus else self._has_room_on_the_cpu(demand)
        if not has_room or len(self._taken) == self._workers:
            return None
        self._taken[index] = demand, free[: demand.gpus]
        return {"CUDA_VISIBLE_DEVICES": ",".join(free[: demand.gpus])} if demand.gpus else {}

    def free(self, index: int) -> None:
        del self._taken[index]

    def _has_room_on_the_cpu(self, demand: Demand) -> bool:
        cells = [demand, *(each for each, gpus in self._taken.values() if not gpus)]
        has_cores = sum(each.threads for each in cells) <= self._machine.cores
        has_memory = sum(each.memory for each in cells) <= self._machine.memory
        return bool(self._workers) or not self._taken or (has_cores and has_memory)
