"""A process's part in the team. Every member carries out the same orders in the same order, the leader too.

All goes by gloo through the CPU's memory, also between GPUs. Only an adapter travels, twice for an update, and where
NCCL would hang for a dead process gloo fails at once.
"""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ablate.models.adapter import adapter_weights
from ablate.models.device import explained_memory_errors
from ablate.system.errors import AblateError, LostProcessError, described, first_line
from ablate.team.launcher import Place
from ablate.team.worker import Setup, Worker

# A helper waits while the leader downloads, grades or waits for the lock. A death closes the connection at once.
PATIENCE = timedelta(days=7)

Order = Callable[["Member"], Any]


class Member:
    worker: Worker

    def __init__(self, place: Place, store: dist.Store | None = None) -> None:
        """Without `store`, the launcher's variables say where to meet."""
        self.place, self._stack = place, ExitStack()
        with _loss_explained():
            dist.init_process_group("gloo", store=store, rank=place.rank, world_size=place.size, timeout=PATIENCE)

    def order(self, orders: Sequence[Order]) -> list[Any]:
        """For the leader: one order for each member. Returns what each gave."""
        results = self._gather(self._scatter(list(orders))(self))
        for rank, result in enumerate(results):
            if isinstance(result, AblateError):
                raise AblateError(f"In process {rank} of the cell: {result}")
        return results

    def order_all(self, order: Order) -> None:
        self.order([order] * self.place.size)

    def obey(self) -> None:
        """For a helper, until it is dismissed. The leader reports its failures."""
        while order := self._scatter(None):
            try:
                with explained_memory_errors():
                    result = order(self)
            except LostProcessError as error:
                result = AblateError(str(error))
            except Exception as error:
                result = AblateError(described(error) if isinstance(error, AblateError) else traceback.format_exc())
            self._gather(result)

    def dismiss(self) -> None:
        self._scatter([None] * self.place.size)

    def leave(self) -> None:
        self.unload()
        dist.destroy_process_group()

    # Orders.

    def load(self, setup: Setup) -> None:
        self.unload()
        if self.place.rank:
            torch.set_num_threads(setup.threads)
        self.worker = Worker(setup, self.place.local_rank, self._stack)
        if self.place.rank and setup.trains:
            _ = self.worker.policy  # to receive the leader's adapter

    def unload(self) -> None:
        self._stack.close()
        vars(self).pop("worker", None)

    def work(self, task: Callable[[Worker], Any]) -> Any:
        return task(self.worker)

    @torch.no_grad()
    def share_adapter(self) -> None:
        weights = list(adapter_weights(self.worker.model).values())
        flat = _flat(weights)
        with _loss_explained():
            dist.broadcast(flat, src=0)
        for weight, values in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
            weight.copy_(values.view_as(weight))

    def sum_gradients(self) -> None:
        """Onto the leader. A sum and no mean, since every loss has the denominators of the whole update."""
        weights = self.worker.policy.parameters
        flat = _flat([weight.grad for weight in weights if weight.grad is not None])
        with _loss_explained():
            dist.reduce(flat, dst=0)
        for weight, values in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
            weight.grad = None if self.place.rank else values.view_as(weight).to(weight.device)

    def _scatter(self, orders: list[Any] | None) -> Any:
        own: list[Any] = [None]
        with _loss_explained():
            dist.scatter_object_list(own, orders, src=0)
        return own[0]

    def _gather(self, result: Any) -> list[Any]:
        results: list[Any] = [None] * self.place.size
        with _loss_explained():
            dist.gather_object(result, None if self.place.rank else results, dst=0)
        return results


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]).cpu()


@contextmanager
def _loss_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostProcessError("Another process of the cell", "has ended", f"\n  | {first_line(error)}") from error
