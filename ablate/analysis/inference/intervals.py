"""Intervals that allow for both seeds and problems. docs/statistics.md derives them.

Seeds and problems are crossed: each seed answers every problem. The variance of a mean then has a term from the seeds,
known only roughly from a few of them, and one from the problems, known well. Each term gets the quantile that its
degrees of freedom call for (Banerjee's interval). A bootstrap takes three seeds for many, and is too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri, stdtrit

ALPHA = 0.05
SMALLEST_P = 1e-15
TIE = 1e-12  # a smaller difference is rounding

Floats = NDArray[np.float64]
Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Part:
    """One benchmark."""

    accuracies: Floats  # [seeds]
    problems: int
    scores: Floats | None = None  # [seeds, problems], each from 0 to 1. None where only the accuracies are known
    keys: Keys | None = None  # [problems]. A problem has the same one in every benchmark that holds it

    @classmethod
    def of(cls, scores: Floats, keys: Keys | None = None) -> "Part":
        return cls(scores.mean(1), scores.shape[1], scores, keys)


@dataclass(frozen=True)
class Sample:
    """What some seeds scored on some benchmarks. Its figure is the plain mean over both."""

    seeds: tuple[int, ...]
    parts: tuple[Part, ...]

    @property
    def by_seed(self) -> Floats:
        means: Floats = np.mean([part.accuracies for part in self.parts], axis=0)
        return means

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean())


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low)


@dataclass(frozen=True)
class _Variance:
    seeds: Sequence[tuple[int, float]]  # independent terms, each after its degrees of freedom
    problems: float  # all that shows between problems
    shared: float  # the part of it that shows between seeds too

    def half_width(self, alpha: float) -> float:
        """Never less than the problems alone would give, however alike a few seeds happen to be."""
        z = ndtri(alpha / 2)
        seeds = sum(stdtrit(freedom, alpha / 2) ** 2 * variance for freedom, variance in self.seeds)
        return sqrt(max(seeds + z**2 * max(self.problems - self.shared, 0), z**2 * self.problems))


def accuracy(sample: Sample) -> Estimate:
    """Clopper and Pearson's interval, at the number of independent answers that would be as informative.

    That is Korn and Graubard's method. It stays within 0 and 1, and is the exact binomial interval for a single run.
    """
    count, mean = len(sample.parts), sample.mean
    extra = 1 if count > 1 else 0  # within a mean, a small benchmark at 0% must not pass for certain
    problems = (_between_problems(sample.parts) + sum(extra / part.problems**2 for part in sample.parts)) / count**2
    shared = sum(_residual(part.scores) for part in sample.parts) / count**2
    half = _Variance(_seed_terms(sample.by_seed), problems, shared).half_width(ALPHA)
    # Never more than the problems: a few of them can miss the rare ones that carry most of the variance.
    n = count**2 / sum(1 / part.problems for part in sample.parts)
    if half > TIE and TIE < mean < 1 - TIE:
        n = min(n, mean * (1 - mean) * (ndtri(ALPHA / 2) / half) ** 2)
    right, wrong = mean * n, (1 - mean) * n
    low = betaincinv(right, wrong + 1, ALPHA / 2) if mean > TIE else 0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if mean < 1 - TIE else 1
    return Estimate(mean, float(low), float(high))


def difference(first: Sample, second: Sample) -> tuple[Estimate, float]:
    """`first` minus `second` on the same benchmarks, and the two-sided p that agrees with its interval.

    Problems are paired where the answers are known. Seeds are paired where both have the same ones, since a seed fixes
    the order of the prompts and the sampler's random numbers.
    """
    same_seeds, count = first.seeds == second.seeds, len(first.parts)
    paired, unpaired, shared = [], [], 0.0
    for a, b in zip(first.parts, second.parts, strict=True):
        if a.scores is None or b.scores is None or not np.array_equal(a.keys, b.keys):  # type: ignore[arg-type]
            unpaired += [replace(a, scores=None), replace(b, scores=None)]
        else:
            paired.append(Part.of(a.scores.mean(0, keepdims=True) - b.scores.mean(0), a.keys))
            shared += _residual(a.scores - b.scores) if same_seeds else _residual(a.scores) + _residual(b.scores)
    # As if one more problem went each way (Bonett and Price), so that full agreement on a few is no certainty.
    problems = _between_problems([*paired, *unpaired]) + sum(2 / part.problems**2 for part in first.parts)
    by_seed = [first.by_seed - second.by_seed] if same_seeds else [first.by_seed, second.by_seed]
    variance = _Variance(_seed_terms(*by_seed), problems / count**2, shared / count**2)
    gap, half = first.mean - second.mean, variance.half_width(ALPHA)
    gap = gap if abs(gap) > TIE else 0.0
    return Estimate(gap, max(gap - half, -1), min(gap + half, 1)), _p_value(abs(gap), variance)


def _p_value(gap: float, variance: _Variance) -> float:
    if not gap:
        return 1.0
    if variance.half_width(SMALLEST_P) <= gap:
        return SMALLEST_P
    exponent = brentq(lambda each: variance.half_width(10**each) - gap, np.log10(SMALLEST_P), 0, xtol=1e-6)
    return float(10**exponent)


def _seed_terms(*independent: Floats) -> list[tuple[int, float]]:
    return [(len(each) - 1, float(each.var(ddof=1)) / len(each)) for each in independent if len(each) > 1]


def _between_problems(parts: Sequence[Part]) -> float:
    """The variance that the spread between problems gives to the sum of the parts' means."""
    total, keys, shares = 0.0, [], []
    for part in parts:
        mean = float(part.accuracies.mean())
        if part.scores is None:
            total += mean * (1 - mean) / part.problems  # the most that it can be
        elif part.keys is None or len(parts) == 1:
            total += float(part.scores.mean(0).var()) / part.problems
        else:
            keys.append(part.keys)
            shares.append((part.scores.mean(0) - mean) / part.problems)
    if keys:  # a problem that is in two benchmarks, as in MATH and MATH-500, is one draw and not two
        _, problem = np.unique(np.concatenate(keys), return_inverse=True)
        total += float((np.bincount(problem, np.concatenate(shares)) ** 2).sum())
    return total


def _residual(scores: Floats | None) -> float:
    """The variance of the mean that belongs to no seed and no problem, but to the pair."""
    if scores is None or min(scores.shape) < 2:
        return 0.0
    seeds, problems = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float((residuals**2).sum() / ((seeds - 1) * (problems - 1) * seeds * problems))
