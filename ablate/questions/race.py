"""The statistics of the race between recipes: a pair's interval, and which run would narrow it most.

A recipe beats another if its pick beats every rate of the other that was trained to the end. docs/questions.md has
the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from math import sqrt
from statistics import fmean

from scipy.special import ndtri, stdtrit

from ablate.analysis.inference.intervals import Estimate, SeedScores, Variance, difference_variance, stacked
from ablate.analysis.inference.power import seeds_to_decide

LEVEL = 0.005  # of one look at one pair. Over all looks it comes to under 5%
FULL_LEVEL_RUNS = 6  # with more runs at a rate, the level falls in proportion


@dataclass(frozen=True, eq=False)
class Rate:
    """The test scores of one recipe at one rung, from the runs that did not collapse."""

    recipe: str
    rung: int
    runs: Sequence[SeedScores]

    @cached_property
    def scores(self) -> SeedScores:
        return stacked(self.runs)

    @cached_property
    def mean(self) -> float:
        return self.scores.mean

    @cached_property
    def squared_deviations(self) -> float:
        return float(((self.scores.by_seed - self.mean) ** 2).sum())

    @cached_property
    def answer_noise(self) -> float:
        """The variance of one run's accuracy that comes from the luck of its single answers. It needs two runs."""
        return fmean(difference_variance(first, second).problems for first, second in pairwise(self.runs[:4])) / 2


@dataclass(frozen=True, eq=False)
class Entrant:
    """A recipe in the race. The runs of one that does not train are samples of a single model."""

    pick: Rate
    rivals: Sequence[Rate]  # its other rates that were trained to the end
    trains: bool = True
    shares_steps: bool = False  # its runs on one seed begin with the same steps, whatever their rate

    @property
    def rates(self) -> list[Rate]:
        return [self.pick, *self.rivals]

    @cached_property
    def degrees_of_freedom(self) -> int:
        """Those of `variance`. Where the rates share a seed's first steps, each may only repeat another's luck."""
        by_rate = [len(rate.runs) - 1 for rate in self.rates]
        return max(by_rate) if self.shares_steps else sum(by_rate)

    @cached_property
    def answer_noise(self) -> float:
        """The part of `variance` that the spread between problems contains too."""
        return self.pick.answer_noise if self.trains else 0.0

    @cached_property
    def variance(self) -> float:
        """The variance between runs, pooled over the recipe's own rates."""
        if not self.trains:
            return 0.0
        pooled = sum(rate.squared_deviations for rate in self.rates) / sum(len(rate.runs) - 1 for rate in self.rates)
        return max(pooled, self.answer_noise)

    @cached_property
    def most_runs(self) -> int:
        return max(len(rate.runs) for rate in self.rates) if self.trains else 1

    def gain(self, rate: Rate, added: int) -> float:
        """Return by how much one more run at a rate, after `added` others, would lower the variance of its mean.

        A variance that rests on few runs counts for more, since a further run also lowers its t quantile.
        """
        count = len(rate.runs) + added
        return self.variance * (1 + 4 / self.degrees_of_freedom) / (count * (count + 1))


@dataclass(frozen=True)
class Bound:
    """The lower confidence bound of one recipe's lead over one rate of another."""

    leader: Entrant
    follower: Entrant
    rival: Rate
    level: float

    @property
    def lead(self) -> float:
        return self.leader.pick.mean - self.rival.mean

    @property
    def trained(self) -> list[tuple[Entrant, int]]:
        """The sides that train, each with its number of runs."""
        sides = [(self.leader, self.leader.pick), (self.follower, self.rival)]
        return [(side, len(rate.runs)) for side, rate in sides if side.trains]

    @cached_property
    def variance(self) -> Variance:
        """The variance of `lead`, in its parts."""
        seeds = [(runs - 1, side.variance / runs) for side, runs in self.trained]
        shared = sum(side.answer_noise / runs for side, runs in self.trained)
        return Variance(seeds, _problem_variance(self.leader.pick, self.rival), shared)

    @cached_property
    def value(self) -> float:
        squared = ndtri(self.level / 2) ** 2 * max(self.variance.problems - self.variance.shared, 0)
        if self.trained:
            between_runs = sum(variance for _, variance in self.variance.seeds)
            spread = sum((side.variance / runs) ** 2 / side.degrees_of_freedom for side, runs in self.trained)
            squared += stdtrit(between_runs**2 / spread, self.level / 2) ** 2 * between_runs  # with Welch's freedom
        return self.lead - sqrt(squared)


@dataclass(frozen=True)
class Standing:
    """Where the race between two recipes stands."""

    forward: Sequence[Bound]  # of the first's pick minus each rate of the second, the lowest first
    backward: Sequence[Bound]
    possibly_equal: int  # the number of pairs that share the error rate

    @property
    def gap(self) -> Estimate:
        """The first's pick minus the second's, with an interval that allows for a better rate on either side."""
        forward, backward = self.forward[0], self.backward[0]
        value = forward.leader.pick.mean - backward.leader.pick.mean
        return Estimate(value, max(forward.value, -1), min(-backward.value, 1))

    def awaited_bound(self, margin: float) -> Bound:
        """Return the bound that the nearer verdict waits for: the higher for a difference, the lower for equality."""
        lower, higher = sorted((self.forward[0], self.backward[0]), key=lambda bound: bound.value)
        return lower if self._is_near_equal(margin) else higher

    def runs_to_decide(self, margin: float, factor: int) -> int | None:
        """Return how many more runs would probably decide the pair if the means stay, or None if none would.

        All runs are taken to be tested on `factor` times the problems.
        """
        if self._is_near_equal(margin):
            bounds, target = [*self.forward, *self.backward], -margin
        else:
            bounds, target = list(self.forward if self.gap.value > 0 else self.backward), 0.0
        missing: dict[Rate, int] = {}
        for bound in (bound for bound in bounds if bound.value <= target):
            variance = bound.variance.with_problems(factor)
            runs = seeds_to_decide(variance, bound.lead - target, bound.level)
            if runs:  # again, at the lower level that so many runs would have
                runs = seeds_to_decide(variance, bound.lead - target, _level(runs, self.possibly_equal))
            if not runs or not bound.trained:
                return None
            for side, rate in ((bound.leader, bound.leader.pick), (bound.follower, bound.rival)):
                if side.trains:
                    missing[rate] = max(missing.get(rate, 0), runs - len(rate.runs))
        return max(sum(missing.values()), 1)

    def _is_near_equal(self, margin: float) -> bool:
        return abs(self.gap.value) < margin / 2


def standing(first: Entrant, second: Entrant, possibly_equal: int) -> Standing:
    level = _level(max(first.most_runs, second.most_runs), possibly_equal)
    return Standing(_bounds(first, second, level), _bounds(second, first, level), possibly_equal)


def most_equal_pairs(recipes: int, different_pairs: int) -> int:
    """Return Shaffer's divisor: the most pairs of these recipes that can be equal once so many are not, or 1."""
    left = recipes * (recipes - 1) // 2 - different_pairs
    return max(1, *(count for count in _counts_of_equal_pairs(recipes) if count <= left))


@cache
def _counts_of_equal_pairs(recipes: int) -> frozenset[int]:
    """Return how many pairs can be equal at once. Equal recipes form groups, within which all pairs are equal."""
    counts = {0}
    for group in range(1, recipes + 1):
        counts |= {group * (group - 1) // 2 + rest for rest in _counts_of_equal_pairs(recipes - group)}
    return frozenset(counts)


def _level(most_runs: int, possibly_equal: int) -> float:
    return LEVEL * min(1, FULL_LEVEL_RUNS / most_runs) / possibly_equal


def _bounds(leader: Entrant, follower: Entrant, level: float) -> list[Bound]:
    bounds = [Bound(leader, follower, rival, level) for rival in follower.rates]
    return sorted(bounds, key=lambda bound: bound.value)


@lru_cache(maxsize=256)
def _problem_variance(first: Rate, second: Rate) -> float:
    return difference_variance(first.scores, second.scores).problems
