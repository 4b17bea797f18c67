"""Tuning a learning rate on the validation split, and how much a wrong pick may have cost.

Rates lie on a ladder. Rung 0 is the configured rate, and each rung above it is a fixed factor higher.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import hypot, inf, sqrt

from scipy.special import ndtri

from ablate.analysis.inference.intervals import ALPHA, TIE, Scores, difference_variance, stacked

FIRST_RUNGS = range(-2, 3)
FARTHEST_RUNG = 6
EARLY_SHARE = 1 / 3  # of the steps, after which the first rungs are ranked
FIRST_TUNING_SEED = 1000  # far from the seeds that are tested

Results = Mapping["Run", Scores | None]  # None for a run that diverged


@dataclass(frozen=True)
class Run:
    """One seed of one recipe at one rate."""

    recipe: str
    rung: int
    seed: int
    stage: str  # early: validated after EARLY_SHARE of the steps; tuning: validated after all of them; or test


@dataclass(frozen=True)
class Lead:
    """A rival rate's accuracy on validation minus that of the pick, which is at most 0."""

    value: float
    half_width: float


@dataclass
class Tuning:
    """The search for one recipe's rate. It climbs until the best rung has been beaten by neither neighbour."""

    recipe: str
    seeds: int = 1
    finalists: set[int] = field(default_factory=set)  # the rungs that are trained to the end, on every seed

    def early_runs(self) -> list[Run]:
        return [Run(self.recipe, rung, FIRST_TUNING_SEED, "early") for rung in FIRST_RUNGS]

    def runs(self, rungs: set[int], seeds: int) -> list[Run]:
        return [
            Run(self.recipe, rung, FIRST_TUNING_SEED + seed, "tuning")
            for rung in sorted(rungs)
            for seed in range(seeds)
        ]

    def untried_neighbours(self, results: Results) -> set[int]:
        """Return the rungs that must still be trained to the end before the pick lies inside the range."""
        early = {run.rung: results[run] for run in self.early_runs()}
        best = self.pick(results) if self.finalists else _best(early)
        return {rung for rung in (best - 1, best, best + 1) if abs(rung) <= FARTHEST_RUNG} - self.finalists

    def next_runs(self, results: Results) -> list[Run]:
        return self.runs(self.untried_neighbours(results), self.seeds)

    def scores(self, results: Results) -> dict[int, Scores | None]:
        """Return each finalist's validation scores, or None if one of its seeds diverged."""
        return {rung: scores_of(self.runs({rung}, self.seeds), results) for rung in sorted(self.finalists)}

    def pick(self, results: Results) -> int:
        return _best(self.scores(results))

    def is_at_the_edge(self, results: Results) -> bool:
        return not {self.pick(results) - 1, self.pick(results) + 1} <= self.finalists

    def leads(self, results: Results, seed_variance: float) -> list[Lead]:
        """Return each other finalist's lead over the pick. `seed_variance` is that of one run's accuracy."""
        scores, leads = self.scores(results), []
        if picked := scores.pop(_best(scores)):
            for rival in filter(None, scores.values()):
                variance = difference_variance(rival, picked).problems + 2 * seed_variance / self.seeds
                leads.append(Lead(rival.mean - picked.mean, -ndtri(ALPHA / 2) * sqrt(variance)))
        return leads


def reach(leads: Iterable[Lead], half_width: float) -> float:
    """Return how far an interval around the pick must extend upwards to cover the interval of each rival rate too."""
    return max([half_width, *(lead.value + hypot(half_width, lead.half_width) for lead in leads)])


def scores_of(seeds: Iterable[Run], results: Results) -> Scores | None:
    """Return the scores of these seeds as one, or None if one of them diverged."""
    found = [results[run] for run in seeds]
    return stacked(list(filter(None, found))) if all(found) else None


def _best(scores: Mapping[int, Scores | None]) -> int:
    """Return the rung with the best score. A tie goes to the nearest to rung 0, and if all diverged the lowest wins."""
    means = {rung: own.mean if own else -inf for rung, own in scores.items()}
    if (top := max(means.values())) == -inf:
        return min(means)
    return min((rung for rung, mean in means.items() if mean >= top - TIE), key=lambda rung: (abs(rung), rung))
