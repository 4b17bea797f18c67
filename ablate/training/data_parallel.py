"""Data parallelism: how the ranks of a cell share out generation and the passes of an update."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch.nn import Parameter

from ablate.engines.interface import Completion, Engine, Request, Sampling, Weights
from ablate.rollouts.episodes import EpisodeT
from ablate.system.distributed import World


class DataParallelEngine:
    """The engines of all ranks as one. Each sample has its own seed, so its rank changes only its rounding."""

    def __init__(self, engine: Engine, world: World) -> None:
        self.name, self.shares_model, self._engine, self._world = engine.name, engine.shares_model, engine, world

    def update_weights(self, weights: Weights) -> None:
        self._engine.update_weights(weights)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Generate request i on rank i modulo the world size, and return all groups on every rank."""
        rank, size = self._world.rank, self._world.size
        by_rank = self._world.all_gather(self._engine.generate(requests[rank::size], sampling))
        if on_finished:
            on_finished(sum(len(request.seeds) for request in requests))
        return [by_rank[index % size][index // size] for index in range(len(requests))]


def share_of(samples: Sequence[EpisodeT], world: World) -> list[EpisodeT]:
    """Return this rank's samples: a run with its share of the tokens, so groups mostly stay whole. It may be empty."""
    sizes = [len(sample.prompt) + len(sample.completion) for sample in samples]
    total = sum(sizes)
    ranks = [int((end - size / 2) * world.size / total) for size, end in zip(sizes, accumulate(sizes), strict=True)]
    return [sample for sample, rank in zip(samples, ranks, strict=True) if rank == world.rank]


def all_reduce_gradients(parameters: Sequence[Parameter], world: World) -> None:
    """Sum the gradients over the ranks. It is no mean, since every loss has the denominators of the whole update."""
    if world.size > 1:
        flat = torch.cat([each.grad.flatten() for each in parameters if each.grad is not None])
        world.all_reduce(flat)
        for parameter, values in zip(parameters, flat.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = values.view_as(parameter)
