"""An engine and passes like those of one process, whose work the whole team shares."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from operator import methodcaller
from typing import Any

from ablate.engines.interface import Completion, Request, Sampling
from ablate.models.adapter import Fingerprint, fingerprint
from ablate.objectives.batch import Denominators
from ablate.rollouts.samples import Logprobs, Sample
from ablate.team.member import Member
from ablate.training.passes import Totals


class Shared:
    def __init__(self, leader: Member) -> None:
        self._leader, self._size = leader, leader.place.size
        self._sent: Fingerprint = ()
        self.name = leader.worker.engine.name

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Requests are dealt in turn. Each sample has its own seed, so who generates it changes rounding only."""
        size = self._size
        results = self._each("generate", [requests[rank::size] for rank in range(size)], sampling)
        if on_finished:
            on_finished(sum(len(request.seeds) for request in requests))
        return [results[place % size][place // size] for place in range(len(requests))]

    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        return list(chain.from_iterable(self._each("logprobs", _shares(samples, self._size), of_reference)))

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        totals = Totals()
        for share in self._each("backward", _shares(samples, self._size), denominators, step):
            totals.add(share)
        self._leader.order_all(Member.sum_gradients)
        return totals

    def _each(self, task: str, shares: Sequence[Any], *common: Any) -> list[Any]:
        if (current := fingerprint(self._leader.worker.model)) != self._sent:
            self._leader.order_all(Member.share_adapter)
            self._sent = current
        return self._leader.order([methodcaller("work", methodcaller(task, share, *common)) for share in shares])


def _shares(samples: Sequence[Sample], count: int) -> list[list[Sample]]:
    """Runs of samples with about as many tokens each, so that groups mostly stay whole. A share may be empty."""
    sizes = [len(sample.prompt) + len(sample.completion) for sample in samples]
    total = sum(sizes)
    shares: list[list[Sample]] = [[] for _ in range(count)]
    for sample, size, end in zip(samples, sizes, accumulate(sizes), strict=True):
        shares[int((end - size / 2) * count / total)].append(sample)
    return shares
