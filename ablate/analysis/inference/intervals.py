"""Confidence intervals that account for both seeds and problems. docs/report.md has the formulas.

Seeds and problems are crossed random effects: each seed answers every problem. The variance of a mean has a term from
the seeds, estimated from only a few, and one from the problems, estimated well. Each term gets the quantile for its own
degrees of freedom (Banerjee's interval). A bootstrap over three seeds ignores how few they are, and is too narrow.
"""

from collections.abc import Callable, Sequence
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
    problems: float  # independent ones. Repeats lower it
    by_problem: Floats | None = None  # [seeds, rows], each from 0 to 1. None where only the accuracies are known
    keys: Keys | None = None  # [rows]. A problem has the same one in each repeat, and in every benchmark that holds it
    samples: int = 1  # answers behind each score

    @classmethod
    def of(cls, by_problem: Floats, keys: Keys | None = None, samples: int = 1) -> "BenchmarkScores":
        rows = by_problem.shape[1]
        problems = rows if keys is None else rows**2 / float((np.unique(keys, return_counts=True)[1] ** 2).sum())
        return cls(by_problem.mean(1), problems, by_problem, keys, samples)

    @property
    def answers(self) -> float:
        """The most answers that can be independent. With one answer to a problem, further seeds may only repeat it."""
        if self.by_problem is None:
            return self.problems
        return self.by_problem.size * self.samples if self.samples > 1 else self.by_problem.shape[1]

    def pooled(self) -> "BenchmarkScores":
        """Return the seeds as samples of one model. Seeds that repeat each other, as greedy ones do, add none."""
        if self.by_problem is None:
            return replace(self, accuracies=self.accuracies.mean(keepdims=True))
        distinct = len({row.tobytes() for row in self.by_problem})
        return BenchmarkScores.of(self.by_problem.mean(0, keepdims=True), self.keys, self.samples * distinct)


@dataclass(frozen=True)
class SeedScores:
    """The scores of several seeds on several benchmarks. Their mean weighs all seeds and benchmarks equally."""

    seeds: tuple[int, ...]
    benchmarks: tuple[BenchmarkScores, ...]
    one_model: bool = False  # the seeds drew only answers, from the same weights, as for the untrained model

    @property
    def by_model(self) -> "SeedScores":
        """The scores with one row for each model. The seeds of one model become its samples."""
        if not self.one_model or len(self.seeds) == 1:
            return self
        return SeedScores(self.seeds[:1], tuple(benchmark.pooled() for benchmark in self.benchmarks), one_model=True)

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
class Variance:
    """The variance of a mean over seeds and problems, in its parts."""

    seeds: Sequence[tuple[float, float]]  # independent terms, as (degrees of freedom, variance)
    problems: float  # V_problems
    shared: float  # V_both, the residual that the other two both contain

    @property
    def seed_count(self) -> int:
        """The fewest seeds behind any of its terms."""
        return int(min((dof for dof, _ in self.seeds), default=0)) + 1

    def with_seeds(self, count: int) -> "Variance":
        """Return what it would be with so many seeds on each side, on the same problems."""
        seeds = [(count - 1, variance * (dof + 1) / count) for dof, variance in self.seeds]
        shared = self.shared * self.seed_count / count
        return Variance(seeds, max(self.problems - self.shared, 0) + shared, shared)

    def with_problems(self, factor: int) -> "Variance":
        """Return what it would be at most with so many times the problems. The seeds are taken to vary as much."""
        return Variance(self.seeds, max(self.problems - self.shared, 0) / factor + self.shared, self.shared)

    def half_width(self, alpha: float) -> float:
        """Return the interval's half-width, which is at least that from the problems alone, even if the seeds agree."""
        z = ndtri(alpha / 2)
        seeds = sum(stdtrit(dof, alpha / 2) ** 2 * variance for dof, variance in self.seeds)
        return sqrt(max(seeds + z**2 * max(self.problems - self.shared, 0), z**2 * self.problems))


def stacked(parts: Sequence[SeedScores]) -> SeedScores:
    """Return the scores of different seeds as one. They must have stored answers to the same problems."""
    benchmarks = []
    for group in zip(*(each.benchmarks for each in parts), strict=True):
        by_problem = np.concatenate([each.by_problem for each in group if each.by_problem is not None])
        benchmarks.append(BenchmarkScores.of(by_problem, group[0].keys, group[0].samples))
    return SeedScores(tuple(seed for each in parts for seed in each.seeds), tuple(benchmarks), parts[0].one_model)


def accuracy(scores: SeedScores) -> Estimate:
    """Return the mean accuracy, with the Clopper-Pearson interval at the effective sample size.

    That is Korn and Graubard's method. It stays within 0 and 1, and is the exact binomial interval for a single run.
    """
    scores = scores.by_model
    count, mean = len(scores.benchmarks), scores.mean
    extra = 1 if count > 1 else 0  # within a mean, a small benchmark at 0% must still add variance
    problems = _between_problems(scores.benchmarks) + sum(extra / each.problems**2 for each in scores.benchmarks)
    shared = sum(_residual(each.by_problem, each.keys) for each in scores.benchmarks) / count**2
    half = Variance(_seed_terms(scores.by_seed), problems / count**2, shared).half_width(ALPHA)
    n = _largest_size(scores)
    if half > TIE and TIE < mean < 1 - TIE:
        n = min(n, mean * (1 - mean) * (ndtri(ALPHA / 2) / half) ** 2)
    right, wrong = mean * n, (1 - mean) * n
    low = betaincinv(right, wrong + 1, ALPHA / 2) if mean > TIE else 0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if mean < 1 - TIE else 1
    return Estimate(mean, float(low), float(high))


def _largest_size(scores: SeedScores) -> float:
    """Return the largest effective sample size that the problems can vouch for.

    With one answer to each, that is their number. More answers raise it as far as the problems prove to be alike. A
    small sample can miss the rare problems that carry most of the variance, so one more is counted at the far extreme.
    """
    benchmarks, mean, count = scores.benchmarks, scores.mean, len(scores.benchmarks)
    weights = [None if each.keys is None else np.full(len(each.keys), 1 / len(each.keys)) for each in benchmarks]
    problems = count**2 / _sum_of_squares(benchmarks, weights, lambda each: 1 / each.problems)
    answers = count**2 / sum(1 / each.answers for each in benchmarks)
    if answers <= problems or problems < 2:
        return problems
    variance = _between_problems(benchmarks) / count**2 + (max(mean, 1 - mean) / problems) ** 2
    variance *= (stdtrit(problems - 1, ALPHA / 2) / ndtri(ALPHA / 2)) ** 2  # it is estimated from that many
    return float(np.clip(mean * (1 - mean) / variance, problems, answers))


def difference(first: SeedScores, second: SeedScores) -> tuple[Estimate, float]:
    """Return `first` minus `second` on the same benchmarks, and the two-sided p-value that agrees with its interval."""
    gap, variance = first.mean - second.mean, difference_variance(first, second)
    gap, half = gap if abs(gap) > TIE else 0.0, variance.half_width(ALPHA)
    return Estimate(gap, max(gap - half, -1), min(gap + half, 1)), _p_value(abs(gap), variance)


def difference_variance(first: SeedScores, second: SeedScores) -> Variance:
    """Return the variance of `first` minus `second`.

    Problems are paired where the answers are known. Seeds are paired where both have the same ones, since a seed fixes
    the order of the prompts and the sampler's random numbers.
    """
    first, second = first.by_model, second.by_model
    same_seeds, count = first.seeds == second.seeds, len(first.benchmarks)
    paired, unpaired, shared = [], [], 0.0
    for a, b in zip(first.benchmarks, second.benchmarks, strict=True):
        x, y = a.by_problem, b.by_problem
        if x is None or y is None or not np.array_equal(a.keys, b.keys):  # type: ignore[arg-type]
            unpaired += [replace(a, by_problem=None), replace(b, by_problem=None)]
        else:
            paired.append(BenchmarkScores.of(x.mean(0, keepdims=True) - y.mean(0), a.keys))
            shared += _residual(x - y, a.keys) if same_seeds else _residual(x, a.keys) + _residual(y, a.keys)
    # As if one more problem went each way (Bonett and Price), so that full agreement still has an interval.
    problems = _between_problems([*paired, *unpaired]) + sum(2 / each.problems**2 for each in first.benchmarks)
    by_seed = [first.by_seed - second.by_seed] if same_seeds else [first.by_seed, second.by_seed]
    return Variance(_seed_terms(*by_seed), problems / count**2, shared / count**2)


def _p_value(gap: float, variance: Variance) -> float:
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
    deviations = [
        None if each.by_problem is None else (each.by_problem.mean(0) - each.accuracies.mean()) / len(each.by_problem.T)
        for each in benchmarks
    ]
    return _sum_of_squares(benchmarks, deviations, _binomial_variance)


def _binomial_variance(benchmark: BenchmarkScores) -> float:
    """Return an upper bound on the variance between problems, for a benchmark whose answers are not known."""
    mean = float(benchmark.accuracies.mean())
    return mean * (1 - mean) / benchmark.problems


def _sum_of_squares(
    benchmarks: Sequence[BenchmarkScores],
    values: Sequence[Floats | None],
    otherwise: Callable[[BenchmarkScores], float],
) -> float:
    """Add up the rows' values for each problem, and return the sum of the squares. `otherwise` serves for a None.

    A problem that is repeated, or is in two benchmarks as in MATH and MATH-500, is one draw.
    """
    total, keys, keyed = 0.0, [], []
    for benchmark, own in zip(benchmarks, values, strict=True):
        if own is None or benchmark.keys is None:
            total += otherwise(benchmark) if own is None else float((own**2).sum())
        else:
            keys.append(benchmark.keys)
            keyed.append(own)
    return total + (float((_by_key(np.concatenate(keyed), np.concatenate(keys)) ** 2).sum()) if keys else 0.0)


def _by_key(values: Floats, keys: Keys | None) -> Floats:
    return values if keys is None else np.bincount(np.unique(keys, return_inverse=True)[1], values).astype(float)


def _residual(by_problem: Floats | None, keys: Keys | None) -> float:
    """Return the variance of the mean that comes from the seed × problem interaction."""
    if by_problem is None or len(by_problem) < 2:
        return 0.0
    residuals = by_problem - by_problem.mean(0) - by_problem.mean(1, keepdims=True) + by_problem.mean()
    summed = np.array([_by_key(row, keys) for row in residuals]) / by_problem.shape[1]
    seeds, problems = summed.shape
    return float((summed**2).sum() * problems / ((seeds - 1) * (problems - 1) * seeds)) if problems > 1 else 0.0
