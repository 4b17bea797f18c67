"""Shapley shares and interactions from mirrored pairs, with their variances. docs/questions.md has the formulas.

Each is a weighted sum of runs. A run is a row of numbers: its score, and then what each problem adds to that or takes
from it. So one sum gives both an estimate and its spread between problems.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from ablate.analysis.inference.intervals import Floats, Variance
from ablate.questions.mirrored import Design, Mixture, Trial, kernel_weight, signs


@dataclass(frozen=True)
class Sum:
    """A weighted sum of runs."""

    value: float
    variance: Variance
    squared_weights: float  # its variance, if each run had a variance of 1


def mixtures(settings: Sequence[str]) -> Iterator[Mixture]:
    """Yield every mixture, from the first recipe itself to the second."""
    return (frozenset(taken) for size in range(len(settings) + 1) for taken in combinations(settings, size))


def gap(design: Design, rows: Mapping[Trial, Floats]) -> Sum:
    """Return the second recipe minus the first."""
    first, second = frozenset[str](), frozenset(design.settings)
    differences = np.array([rows[second, seed] - rows[first, seed] for seed in design.seeds[first]])
    return _sums(np.ones((1, 1)), [differences], fit=np.ones((1, 1)))[0]


def shares(design: Design, rows: Mapping[Trial, Floats]) -> list[Sum]:
    """Return each setting's share, by fitting the pairs' differences under the condition that the shares add up.

    Interactions of two settings cancel in a pair's difference. If every mixture is trained, the fit is exact.
    """
    count, seeds = len(design.settings), design.seeds
    taken = np.array([signs(mixture, design.settings) for mixture in seeds])
    by_size = Counter(map(len, seeds))
    kernel = [kernel_weight(count, len(mixture)) / by_size[len(mixture)] if mixture else 0 for mixture in seeds]
    centred = taken - taken.mean(1, keepdims=True)
    weighted = centred.T * kernel
    weights = np.linalg.solve(weighted @ centred + 1, weighted)  # the ones make it invertible, and change no solution
    weights[:, 0] = weights @ taken.mean(1) - 1 / count  # the first pair's difference is minus the gap
    differences = [
        np.array([rows[mixture, seed] - rows[design.mirror(mixture), seed] for seed in seeds[mixture]])
        for mixture in seeds
    ]
    return _sums(weights, differences, fit=taken @ weights)


def interactions(design: Design, rows: Mapping[Trial, Floats], of: Sequence[tuple[str, str]]) -> list[Sum]:
    """Return these interactions, from the pairs' totals. The design must have every mixture."""
    seeds = design.seeds
    weights = np.array([[interaction_weight(two, mixture, design.settings) for mixture in seeds] for two in of])
    taken = np.array([signs(mixture, design.settings) for mixture in seeds])
    products = [first * second for first, second in combinations(taken.T, 2)]
    model = np.column_stack([np.ones(len(seeds)), *products])
    totals = [
        np.array([rows[mixture, seed] + rows[design.mirror(mixture), seed] for seed in seeds[mixture]])
        for mixture in seeds
    ]
    return _sums(weights, totals, fit=model @ np.linalg.pinv(model))


def interaction_weight(two: tuple[str, str], mixture: Mixture, settings: Sequence[str]) -> float:
    """Return the weight of a mixture in the Shapley interaction index of two settings. Its mirror has the same."""
    sign = 1 if (two[0] in mixture) == (two[1] in mixture) else -1
    return sign / ((len(settings) - 1) * comb(len(settings) - 2, len(mixture.difference(two))))


def _sums(weights: Floats, repeats: Sequence[Floats], fit: Floats) -> list[Sum]:
    """Return a sum for each row of `weights`, over the pairs' means. `fit` takes those means to a model's values.

    A pair that was repeated has the variance of its repeats. Any other has its squared distance from the model, which
    holds both its noise and the error of training this pair and not another.
    """
    counts = np.array([len(rows) for rows in repeats])
    means = np.array([rows.mean(0) for rows in repeats])
    unexplained = np.eye(len(repeats)) - fit
    spreads, freedoms = unexplained @ means, counts - 1.0
    for index, rows in enumerate(repeats):
        if len(rows) > 1:
            spreads[index] = rows.var(0, ddof=1) / len(rows)
        else:
            freedoms[index] = unexplained[index, index]
            spreads[index] = spreads[index] ** 2 / unexplained[index, index]

    sums = []
    for row_weights, total in zip(weights, weights @ means, strict=True):
        terms = row_weights**2 * spreads[:, 0]
        variance = Variance(
            seeds=[(_degrees_of_freedom(terms, freedoms), float(terms.sum()))],
            problems=float((total[1:] ** 2).sum()),
            shared=float(row_weights**2 @ spreads[:, 1:].sum(1)),
        )
        sums.append(Sum(float(total[0]), variance, squared_weights=float(2 * row_weights**2 @ (1 / counts))))
    return sums


def _degrees_of_freedom(terms: Floats, freedoms: Floats) -> float:
    """Return the degrees of freedom of a sum of estimated variances.

    Satterthwaite's rule gives too few where each term has about one. Welch's correction adds 2 to each and takes 2 from
    the result, which gives too many where one pair is noisy. This adds 1.
    """
    squares = (terms**2 / (freedoms + 1)).sum()
    return float(np.clip(terms.sum() ** 2 / squares - 1 if squares else np.inf, 1, freedoms.sum()))
