"""Shapley shares and interactions, as weights on the mixtures of two recipes. docs/questions.md has the formulas.

A mixture is the set of settings that it takes from the second recipe. Each seed may have weights of its own.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

import numpy as np

from ablate.analysis.inference.comparisons import DifferenceTest
from ablate.analysis.inference.intervals import BenchmarkScores, Estimate, Scores, difference, stacked
from ablate.system.seeds import derive_seed

Mixture = frozenset[str]
Weights = dict[Mixture, float]


def mixtures(settings: Sequence[str]) -> Iterator[Mixture]:
    """Yield every mixture, from the first recipe itself to the second."""
    return (frozenset(taken) for size in range(len(settings) + 1) for taken in combinations(settings, size))


def exact(of: Sequence[str], settings: Sequence[str]) -> Weights:
    """Return the Shapley value of one setting, or the Shapley interaction index of two."""
    others = [setting for setting in settings if setting not in of]
    return _summed(
        _change(of, context, 1 / ((len(others) + 1) * comb(len(others), len(context)))) for context in mixtures(others)
    )


def sampled(of: Sequence[str], settings: Sequence[str], seed: int) -> Weights:
    """Return an unbiased estimate of `exact`, from the seed's random order of the settings.

    A setting's share comes from that order and from its reverse. All shares use these two, so they add up to the gap.
    """
    order = [setting for setting in _order(settings, seed) if setting not in of[1:]]
    index = order.index(of[0])
    contexts = [order[:index], order[index + 1 :]][: 2 if len(of) == 1 else 1]
    return _summed(_change(of, frozenset(context), 1 / len(contexts)) for context in contexts)


def estimate(weights: Mapping[int, Weights], scores: Callable[[Mixture, int], Scores]) -> DifferenceTest:
    """Return the mean over the seeds of each one's weighted sum of scores, tested as a paired difference."""
    scale = max(sum(max(weight, 0) for weight in own.values()) for own in weights.values())
    sums = stacked(
        [_weighted([(scores(each, seed), w / scale) for each, w in own.items()]) for seed, own in weights.items()]
    )
    gap, p = difference(sums, _weighted([(sums, 0.0)]))
    size = Estimate(scale * gap.value, scale * gap.low, scale * gap.high)
    return DifferenceTest(size, p, same_gradient=False, one_seed=len(weights) == 1)


def cancels(weights: Iterable[Weights], cell_of: Callable[[Mixture], Hashable]) -> bool:
    """Return whether the weighted sums are 0 whatever the scores, since the mixtures in them share their cells."""
    for own in weights:
        by_cell: dict[Hashable, float] = defaultdict(float)
        for mixture, weight in own.items():
            by_cell[cell_of(mixture)] += weight
        if not np.allclose(list(by_cell.values()), 0):
            return False
    return True


def _order(settings: Sequence[str], seed: int) -> list[str]:
    return random.Random(derive_seed(seed, "why")).sample(sorted(settings), len(settings))


def _change(of: Sequence[str], context: Mixture, weight: float) -> Weights:
    """Return the difference that one setting makes in this context, or the difference of differences of two."""
    return {context | taken: weight * (-1) ** (len(of) - len(taken)) for taken in mixtures(of)}


def _summed(parts: Iterable[Weights]) -> Weights:
    total: Weights = defaultdict(float)
    for part in parts:
        for mixture, weight in part.items():
            total[mixture] += weight
    return dict(total)


def _weighted(terms: Sequence[tuple[Scores, float]]) -> Scores:
    benchmarks = []
    for index, first in enumerate(terms[0][0].benchmarks):
        tables = np.array([scores.benchmarks[index].by_problem for scores, _ in terms])
        benchmarks.append(BenchmarkScores.of(np.tensordot([weight for _, weight in terms], tables, 1), first.keys))
    return Scores(terms[0][0].seeds, tuple(benchmarks))
