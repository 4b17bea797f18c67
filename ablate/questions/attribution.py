"""What the runs of `why` show: each setting's share of the gap, and of the risk of a collapse."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import TypeVar

import numpy as np

from ablate.analysis.inference.intervals import ALPHA, Estimate, Floats, Scores, Variance
from ablate.analysis.reading.outcomes import Outcome
from ablate.questions import shapley
from ablate.questions.mirrored import Design, Mixture, Trial

MOST_LISTED = 10  # settings. Up to this many, every mixture is looked at for a setting's effect
PROBES = 200  # random mixtures in which to look, beyond that

CellOf = Callable[[Mixture], Hashable]  # equal for mixtures that train alike
Key = TypeVar("Key")


@dataclass(frozen=True)
class Effect:
    """A gap, a share or an interaction."""

    size: Estimate
    is_significant: bool  # after Holm's correction over all of its kind


@dataclass(frozen=True)
class Attribution:
    """The second recipe minus the first, and its parts. Each mapping runs from the largest down."""

    gap: Effect
    shares: dict[str, Effect]
    interactions: dict[tuple[str, str], Effect]  # none unless every mixture was trained
    collapse_shares: dict[str, Effect]  # of the chance that a run collapses. None if no run did


def acting(settings: Sequence[str], cell_of: CellOf) -> list[str]:
    """Return the settings that change the training of some mixture."""
    contexts = list(shapley.mixtures(settings)) if len(settings) <= MOST_LISTED else _random_mixtures(settings)
    return [
        setting for setting in settings if any(cell_of(mixture ^ {setting}) != cell_of(mixture) for mixture in contexts)
    ]


def attribute(design: Design, outcomes: Mapping[Trial, Outcome], cell_of: CellOf) -> Attribution:
    """Split the gap among the settings. A run that collapsed counts with its score, and one that diverged with 0."""
    rows, least_variance = _rows(outcomes)

    def effects(keys: Sequence[Key], sums: Sequence[shapley.Sum]) -> dict[Key, Effect]:
        variances = [replace(own.variance, problems=own.variance.problems + least_variance) for own in sums]
        return _tested(keys, [own.value for own in sums], variances)

    twos = [] if design.is_sampled else [x for x in combinations(design.settings, 2) if _can_interact(x, design, cell_of)]
    return Attribution(
        gap=effects(["gap"], [shapley.gap(design, rows)])["gap"],
        shares=effects(design.settings, shapley.shares(design, rows)),
        interactions=effects(twos, shapley.interactions(design, rows, twos)) if twos else {},
        collapse_shares=_collapse_shares(design, outcomes),
    )


def _rows(outcomes: Mapping[Trial, Outcome]) -> tuple[dict[Trial, Floats], float]:
    """Return each run as a row for `shapley`, and the variance of one more problem each way, as in `difference`."""
    scored = {trial: scores for trial, outcome in outcomes.items() if (scores := outcome.scores)}
    if not scored:
        return dict.fromkeys(outcomes, np.zeros(1)), 0.0
    benchmarks = next(iter(scored.values())).benchmarks
    rows = dict(zip(scored, _by_problem(list(scored.values())), strict=True))
    nothing = np.zeros_like(next(iter(rows.values())))
    least_variance = sum(2 / benchmark.problems**2 for benchmark in benchmarks) / len(benchmarks) ** 2
    return {trial: rows.get(trial, nothing) for trial in outcomes}, least_variance


def _by_problem(runs: Sequence[Scores]) -> Floats:
    """Return each run's score, and then each problem's deviation. A problem in two benchmarks is one draw."""
    keys = np.concatenate([benchmark.keys for benchmark in runs[0].benchmarks if benchmark.keys is not None])
    problems = np.unique(keys, return_inverse=True)[1]
    rows = []
    for run in runs:
        answers = [benchmark.by_problem[0] for benchmark in run.benchmarks if benchmark.by_problem is not None]
        means = [own.mean() for own in answers]
        deviations = np.concatenate([(own - mean) / len(own) for own, mean in zip(answers, means, strict=True)])
        rows.append(np.append(sum(means), np.bincount(problems, deviations)) / len(answers))
    return np.array(rows)


def _collapse_shares(design: Design, outcomes: Mapping[Trial, Outcome]) -> dict[str, Effect]:
    """Split the difference in the chance of a collapse. Its variance is at least that of collapses that strike blindly."""
    collapsed = {trial: float(outcome.collapse is not None) for trial, outcome in outcomes.items()}
    chance = fmean(collapsed.values())
    if not chance:
        return {}
    sums = shapley.shares(design, {trial: np.array([value]) for trial, value in collapsed.items()})
    floors = [chance * (1 - chance) * own.squared_weights for own in sums]
    variances = [replace(own.variance, problems=floor, shared=floor) for own, floor in zip(sums, floors, strict=True)]
    return _tested(design.settings, [own.value for own in sums], variances)


def _tested(keys: Sequence[Key], values: Sequence[float], variances: Sequence[Variance]) -> dict[Key, Effect]:
    """Return the effects from the largest down. Holm's rule tests those that are still open at ALPHA over their count."""
    values = [round(value, 12) + 0.0 for value in values]  # what is smaller is rounding
    still_open = set(range(len(keys)))
    while passed := {i for i in still_open if abs(values[i]) > variances[i].half_width(ALPHA / len(still_open))}:
        still_open -= passed
    effects = {}
    for index in sorted(range(len(keys)), key=lambda index: -abs(values[index])):
        value, half = values[index], variances[index].half_width(ALPHA)
        effects[keys[index]] = Effect(Estimate(value, value - half, value + half), index not in still_open)
    return effects


def _can_interact(two: tuple[str, str], design: Design, cell_of: CellOf) -> bool:
    """Return False if the interaction is 0 whatever the scores, since the mixtures in it train alike."""
    by_cell: dict[Hashable, float] = defaultdict(float)
    for mixture in shapley.mixtures(design.settings):
        by_cell[cell_of(mixture)] += shapley.interaction_weight(two, mixture, design.settings)
    return not np.allclose(list(by_cell.values()), 0)


def _random_mixtures(settings: Sequence[str]) -> list[Mixture]:
    draws = random.Random(0)
    drawn = [frozenset(draws.sample(settings, draws.randint(1, len(settings)))) for _ in range(PROBES)]
    return [frozenset(), frozenset(settings), *drawn]
