"""Confidence intervals that account for both seeds and problems. docs/statistics.md has the formulas.

Seeds and problems are crossed random effects: each seed answers every problem. The variance of a mean has a term from
the seeds, estimated from only a few, and one from the problems, estimated well. Each term gets the quantile for its own
degrees of freedom (Banerjee's interval). A bootstrap over three seeds ignores how few they are, and is too narrow.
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
    """The scores of several seeds on one benchmark."""

    accuracies: Floats  # [seeds]
    problems: int
    by_problem: Floats | None = None  # [seeds, problems], each from 0 to 1. None where only the accuracies are known
    keys: Keys | None = None  # [problems]. A problem has the same one in every benchmark that holds it

    @classmethod
    def of(cls, by_problem: Floats, keys: Keys | None = None) -> "BenchmarkScores":
        return cls(by_problem.mean(1), by_problem.shape[1], by_problem, keys)


@dataclass(frozen=True)
class Scores:
    """The scores of several seeds on several benchmarks. Their mean weighs all seeds and benchmarks equally."""

    seeds: tuple[int, ...]
    benchmarks: tuple[BenchmarkScores, ...]

    @property
    def by_seed(self) -> Floats:
        return np.asarray(np.mean([benchmark.accuracies for benchmark in self.benchmarks], axis=0))

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean())


@dataclass(frozen=True)
class Estimate:
    """An accuracy or a difference of accuracies, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low)


@dataclass(frozen=True)
class _Variance:
    seeds: Sequence[tuple[int, float]]  # independent terms, as (degrees of freedom, variance)
    problems: float  # V_problems
    shared: float  # V_both, the residual that the other two both contain

    def half_width(self, alpha: float) -> float:
        """Return the interval's half-width, which is at least that from the problems alone, even if the seeds agree."""
        z = ndtri(alpha / 2)
        seeds = sum(stdtrit(dof, alpha / 2) ** 2 * variance for dof, variance in self.seeds)
        return sqrt(max(seeds + z**2 * max(self.problems - self.shared, 0), z**2 * self.problems))


def accuracy(scores: Scores) -> Estimate:
    """Return the mean accuracy, with the Clopper-Pearson interval at the effective sample size.

    That is Korn and Graubard's method. It stays within 0 and 1, and is the exact binomial interval for a single run.
    """
    count, mean = len(scores.benchmarks), scores.mean
    extra = 1 if count > 1 else 0  # within a mean, a small benchmark at 0% must still add variance
    problems = _between_problems(scores.benchmarks) + sum(extra / each.problems**2 for each in scores.benchmarks)
    shared = sum(_residual(benchmark.by_problem) for benchmark in scores.benchmarks) / count**2
    half = _Variance(_seed_terms(scores.by_seed), problems / count**2, shared).half_width(ALPHA)
    # n is at most the number of problems: a small sample can miss the rare ones that carry most of the variance.
    n = count**2 / sum(1 / benchmark.problems for benchmark in scores.benchmarks)
    if half > TIE and TIE < mean < 1 - TIE:
        n = min(n, mean * (1 - mean) * (ndtri(ALPHA / 2) / half) ** 2)
    right, wrong = mean * n, (1 - mean) * n
    low = betaincinv(right, wrong + 1, ALPHA / 2) if mean > TIE else 0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if mean < 1 - TIE else 1
    return Estimate(mean, float(low), float(high))


def difference(first: Scores, second: Scores) -> tuple[Estimate, float]:
    """Return `first` minus `second` on the same benchmarks, and the two-sided p-value that agrees with its interval.

    Problems are paired where the answers are known. Seeds are paired where both have the same ones, since a seed fixes
    the order of the prompts and the sampler's random numbers.
    """
    same_seeds, count = first.seeds == second.seeds, len(first.benchmarks)
    paired, unpaired, shared = [], [], 0.0
    for a, b in zip(first.benchmarks, second.benchmarks, strict=True):
        x, y = a.by_problem, b.by_problem
        if x is None or y is None or not np.array_equal(a.keys, b.keys):  # type: ignore[arg-type]
            unpaired += [replace(a, by_problem=None), replace(b, by_problem=None)]
        else:
            paired.append(BenchmarkScores.of(x.mean(0, keepdims=True) - y.mean(0), a.keys))
            shared += _residual(x - y) if same_seeds else _residual(x) + _residual(y)
    # As if one more problem went each way (Bonett and Price), so that full agreement still has an interval.
    problems = _between_problems([*paired, *unpaired]) + sum(2 / each.problems**2 for each in first.benchmarks)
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
    """Return the variance that the spread between problems adds to the sum of the benchmarks' means."""
    total, keys, shares = 0.0, [], []
    for benchmark in benchmarks:
        mean = float(benchmark.accuracies.mean())
        if benchmark.by_problem is None:
            total += mean * (1 - mean) / benchmark.problems  # an upper bound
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
    """Return the variance of the mean that comes from the seed × problem interaction."""
    if by_problem is None or min(by_problem.shape) < 2:
        return 0.0
    seeds, problems = by_problem.shape
    residuals = by_problem - by_problem.mean(0) - by_problem.mean(1, keepdims=True) + by_problem.mean()
    return float((residuals**2).sum() / ((seeds - 1) * (problems - 1) * seeds * problems))
