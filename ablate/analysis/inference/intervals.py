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
MIN_P = 1e-15
TIE = 1e-12  # a smaller difference is rounding

Floats = NDArray[np.float64]
Keys = NDArray[np.int64]


@dataclass(frozen=True)
class BenchmarkScores:
    """One benchmark."""

    accuracies: Floats  # [seeds]
    problems: int
    by_problem: Floats | None = None  # [seeds, problems], each from 0 to 1. None where only the accuracies are known
    keys: Keys | None = None  # [problems]. A problem has the same one in every benchmark that holds it

    @classmethod
    def of(cls, by_problem: Floats, keys: Keys | None = None) -> "BenchmarkScores":
        return cls(by_problem.mean(1), by_problem.shape[1], by_problem, keys)


@dataclass(frozen=True)
class Scores:
    """What some seeds scored on some benchmarks. Its figure is the plain mean over both."""

    seeds: tuple[int, ...]
    benchmarks: tuple[BenchmarkScores, ...]

    @property
    def by_seed(self) -> Floats:
        means: Floats = np.mean([benchmark.accuracies for benchmark in self.benchmarks], axis=0)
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
        seeds = sum(stdtrit(dof, alpha / 2) ** 2 * variance for dof, variance in self.seeds)
        return sqrt(max(seeds + z**2 * max(self.problems - self.shared, 0), z**2 * self.problems))


def accuracy(scores: Scores) -> Estimate:
    """Clopper and Pearson's interval, at the number of independent answers that would be as informative.

    That is Korn and Graubard's method. It stays within 0 and 1, and is the exact binomial interval for a single run.
    """
    count, mean = len(scores.benchmarks), scores.mean
    extra = 1 if count > 1 else 0  # within a mean, a small benchmark at 0% must not pass for certain
    problems = (
        _between_problems(scores.benchmarks) + sum(extra / benchmark.problems**2 for benchmark in scores.benchmarks)
    ) / count**2
    shared = sum(_residual(benchmark.by_problem) for benchmark in scores.benchmarks) / count**2
    half = _Variance(_seed_terms(scores.by_seed), problems, shared).half_width(ALPHA)
    # Never more than the problems: a few of them can miss the rare ones that carry most of the variance.
    n = count**2 / sum(1 / benchmark.problems for benchmark in scores.benchmarks)
    if half > TIE and TIE < mean < 1 - TIE:
        n = min(n, mean * (1 - mean) * (ndtri(ALPHA / 2) / half) ** 2)
    right, wrong = mean * n, (1 - mean) * n
    low = betaincinv(right, wrong + 1, ALPHA / 2) if mean > TIE else 0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if mean < 1 - TIE else 1
    return Estimate(mean, float(low), float(high))


def difference(first: Scores, second: Scores) -> tuple[Estimate, float]:
    """`first` minus `second` on the same benchmarks, and the two-sided p that agrees with its interval.

    Problems are paired where the answers are known. Seeds are paired where both have the same ones, since a seed fixes
    the order of the prompts and the sampler's random numbers.
    """
    same_seeds, count = first.seeds == second.seeds, len(first.benchmarks)
    paired, unpaired, shared = [], [], 0.0
    for a, b in zip(first.benchmarks, second.benchmarks, strict=True):
        if a.by_problem is None or b.by_problem is None or not np.array_equal(a.keys, b.keys):  # type: ignore[arg-type]
            unpaired += [replace(a, by_problem=None), replace(b, by_problem=None)]
        else:
            paired.append(BenchmarkScores.of(a.by_problem.mean(0, keepdims=True) - b.by_problem.mean(0), a.keys))
            shared += (
                _residual(a.by_problem - b.by_problem)
                if same_seeds
                else _residual(a.by_problem) + _residual(b.by_problem)
            )
    # As if one more problem went each way (Bonett and Price), so that full agreement on a few is no certainty.
    problems = _between_problems([*paired, *unpaired]) + sum(
        2 / benchmark.problems**2 for benchmark in first.benchmarks
    )
    by_seed = [first.by_seed - second.by_seed] if same_seeds else [first.by_seed, second.by_seed]
    variance = _Variance(_seed_terms(*by_seed), problems / count**2, shared / count**2)
    gap, half = first.mean - second.mean, variance.half_width(ALPHA)
    gap = gap if abs(gap) > TIE else 0.0
    return Estimate(gap, max(gap - half, -1), min(gap + half, 1)), _p_value(abs(gap), variance)


def _p_value(gap: float, variance: _Variance) -> float:
    if not gap:
        return 1.0
    if variance.half_width(MIN_P) <= gap:
        return MIN_P
    exponent = brentq(lambda each: variance.half_width(10**each) - gap, np.log10(MIN_P), 0, xtol=1e-6)
    return float(10**exponent)


def _seed_terms(*independent: Floats) -> list[tuple[int, float]]:
    return [(len(each) - 1, float(each.var(ddof=1)) / len(each)) for each in independent if len(each) > 1]


def _between_problems(benchmarks: Sequence[BenchmarkScores]) -> float:
    """The variance that the spread between problems gives to the sum of the parts' means."""
    total, keys, shares = 0.0, [], []
    for benchmark in benchmarks:
        mean = float(benchmark.accuracies.mean())
        if benchmark.by_problem is None:
            total += mean * (1 - mean) / benchmark.problems  # the most that it can be
        elif benchmark.keys is None or len(benchmarks) == 1:
            total += float(benchmark.by_problem.mean(0).var()) / benchmark.problems
        else:
            keys.append(benchmark.keys)
            shares.append((benchmark.by_problem.mean(0) - mean) / benchmark.problems)
    if keys:  # a problem that is in two benchmarks, as in MATH and MATH-500, is one draw and not two
        _, problem = np.unique(np.concatenate(keys), return_inverse=True)
        total += float((np.bincount(problem, np.concatenate(shares)) ** 2).sum())
    return total


def _residual(by_problem: Floats | None) -> float:
    """The variance of the mean that belongs to no seed and no problem, but to the pair."""
    if by_problem is None or min(by_problem.shape) < 2:
        return 0.0
    seeds, problems = by_problem.shape
    residuals = by_problem - by_problem.mean(0) - by_problem.mean(1, keepdims=True) + by_problem.mean()
    return float((residuals**2).sum() / ((seeds - 1) * (problems - 1) * seeds * problems))
