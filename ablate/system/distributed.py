"""The collectives of a cell's ranks, through torch.distributed. In a world of one rank they do nothing.

Small objects travel by gloo, which fails at once when a peer dies. Tensors travel in a group of their own: by NCCL
between GPUs, and by gloo between CPUs.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ablate.internals.of_torch import abort_process_group
from ablate.system import signals
from ablate.system.errors import LostProcessError, LostRankError, portable

# The other ranks wait while rank 0 downloads, grades or waits for the cell's lock.
TIMEOUT = timedelta(days=7)

T = TypeVar("T")


@dataclass
class World:
    """The ranks that share a cell, as one of them sees them. All ranks must call the same collectives in turn."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # the rank on its machine, and so the index of its GPU
    _tensor_group: Any = None

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which alone grades, prints and touches the cell's folder."""
        return self.rank == 0

    @contextmanager
    def joined(self, store: dist.Store | None = None) -> Iterator[None]:
        """Connect to the other ranks for the block. Without `store`, torchrun's variables say where they meet."""
        with _lost_rank_explained():
            dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size, timeout=TIMEOUT)
        try:
            yield
        finally:
            if self._tensor_group is not None:  # an orderly shutdown of NCCL would wait for a dead rank
                abort_process_group(self._tensor_group)
                self._tensor_group = None
            dist.destroy_process_group()

    def all_gather(self, value: T) -> list[T]:
        """Return every rank's value, in the order of the ranks. If a rank has failed or is stopping, raise that."""
        if self.size == 1:
            return [value]
        with signals.deferred():  # an exchange is two collectives, and leaving between them would put ranks out of step
            values = self._exchange(value)
            for each in values:
                if isinstance(each, BaseException):
                    raise each
        return values

    def from_main(self, compute: Callable[[], T]) -> T:
        """Call `compute` on rank 0 alone, and return its result on every rank."""
        holder = [compute() if self.is_main else None]
        if self.size > 1:
            with self.collective():
                dist.broadcast_object_list(holder, src=0)
        return cast(T, holder[0])

    @contextmanager
    def collective(self) -> Iterator[None]:
        """Guard a collective of torch's. NCCL cannot tell a dead peer from a slow one, so all first meet by gloo."""
        with signals.deferred():
            self.all_gather(None)
            with _lost_rank_explained():
                yield

    def tensor_group(self, device: torch.device) -> Any:
        """Return the process group for tensors on this device. Its time limit is torch's, as ranks have just met."""
        if self._tensor_group is None:
            with self.collective():
                self._tensor_group = dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
        return self._tensor_group

    def all_reduce(self, tensor: Tensor) -> None:
        """Replace the tensor with its sum over the ranks."""
        group = self.tensor_group(tensor.device)
        with self.collective():
            work = dist.all_reduce(tensor, group=group, async_op=True)
        with _lost_rank_explained():
            while not work.is_completed():  # a wait inside torch could not be interrupted if a rank died now
                time.sleep(0.0005)
            work.wait()

    def interrupt_others(self, stop: signals.Interrupted) -> None:
        """Make the other ranks raise rank 0's interruption at their next collective, and wait until they have."""
        self._exchange(stop)

    def report_failure(self, error: Exception) -> None:
        """Make the other ranks raise this rank's error at their next collective. Return once rank 0 has left."""
        with suppress(LostProcessError):
            while True:
                self._exchange(portable(error, f"On rank {self.rank} of the cell: "))

    def _exchange(self, value: Any) -> list[Any]:
        values: list[Any] = [None] * self.size
        with _lost_rank_explained():
            dist.all_gather_object(values, value)
        return values


@contextmanager
def _lost_rank_explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostRankError(error) from error
