"""Data parallelism: how the ranks of a cell share out generation and the passes of an update."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch.nn import Parameter

from ablate.engines.interface import Completion, Engine, Request, Sampling, Weights
from ablate.engines.prefixes import cached_tokens, match_prefixes
from ablate.models.tokenizer import Tokens
from ablate.rollouts.episodes import EpisodeT
from ablate.system.distributed import World


class DataParallelEngine:
    """The engines of all ranks as one. Each sample has its own seed, so its rank changes only its rounding."""

    def __init__(self, engine: Engine, world: World) -> None:
        self.name, self.shares_model, self._engine, self._world = engine.name, engine.shares_model, engine, world
        self._version: int | None = None
        self._kept: list[tuple[Tokens, int]] = []  # the prefixes that the next call may continue, with their ranks

    def update_weights(self, weights: Weights) -> None:
        if weights.version != self._version:
            self._version, self._kept = weights.version, []
        self._engine.update_weights(weights)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Generate each request on one rank, and return all groups on every rank."""
        ranks = self._ranks_for(requests)
        own = [request for request, rank in zip(requests, ranks, strict=True) if rank == self._world.rank]
        by_rank = [iter(groups) for groups in self._world.all_gather(self._engine.generate(own, sampling))]
        groups = [next(by_rank[rank]) for rank in ranks]
        self._kept = [
            (cached_tokens(request.prompt, completion.tokens), rank)
            for request, group, rank in zip(requests, groups, ranks, strict=True)
            if request.keeps_cache
            for completion in group
        ]
        if on_finished:
            on_finished(sum(len(request.seeds) for request in requests))
        return groups

    def _ranks_for(self, requests: Sequence[Request]) -> list[int]:
        """Give an episode to the rank that holds its prefix, and any other request i to rank i modulo their number."""
        ranks = [index % self._world.size for index in range(len(requests))]
        for index, kept in match_prefixes([prefix for prefix, _ in self._kept], requests).items():
            _, ranks[index] = self._kept[kept]
        return ranks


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
