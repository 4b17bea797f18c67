"""What the runs of `why` show: each setting's share of the gap, and of the risk of a collapse."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import TypeVar

import numpy as np

from ablate.analysis.inference.intervals import ALPHA, Estimate, Floats, SeedScores
from ablate.analysis.reading.outcomes import Outcome
from ablate.questions import shapley
from ablate.questions.mirrored import Design, Mixture, Trial

HOLM_LEVEL = 0.035  # below 5%, since the t distribution only approximates that of a few unequal runs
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
    """The parts of the second recipe minus the first. Each mapping runs from the largest down."""

    shares: dict[str, Effect]
    interactions: dict[tuple[str, str], Effect]  # none unless every mixture was trained
    collapse_shares: dict[str, Effect]  # of the chance that a run collapses. Empty if no run did


def acting(settings: Sequence[str], cell_of: CellOf) -> list[str]:
    """Return the settings that change the training of some mixture."""
    contexts = list(shapley.mixtures(settings)) if len(settings) <= MOST_LISTED else _random_mixtures(settings)
    return [
        setting for setting in settings if any(cell_of(mixture ^ {setting}) != cell_of(mixture) for mixture in contexts)
    ]


def gap_of(design: Design, outcomes: Mapping[Trial, Outcome]) -> Effect:
    """Return the second recipe minus the first, over all their runs."""
    rows, least_variance = _rows(outcomes)
    return _effects(["gap"], [shapley.gap(design, rows)], least_variance, ALPHA)["gap"]


def attribute(design: Design, outcomes: Mapping[Trial, Outcome], cell_of: CellOf) -> Attribution:
    """Split the gap among the settings. A run that collapsed counts with its score, and one that diverged with 0."""
    rows, least_variance = _rows(outcomes)
    twos = [two for two in combinations(design.settings, 2) if _is_measurable(two, design, cell_of)]
    level = HOLM_LEVEL if design.settings[1:] else ALPHA  # a lone share is the gap itself
    return Attribution(
        shares=_effects(design.settings, shapley.shares(design, rows), least_variance, level),
        interactions=_effects(twos, shapley.interactions(design, rows, twos), least_variance, level) if twos else {},
        collapse_shares=_collapse_shares(design, outcomes, level),
    )


def _rows(outcomes: Mapping[Trial, Outcome]) -> tuple[dict[Trial, Floats], float]:
    """Return each run as a row for `shapley`, and the variance of one more problem each way, as in `difference`."""
    scored = {trial: outcome.scores for trial, outcome in outcomes.items() if outcome.scores}
    if not scored:
        return dict.fromkeys(outcomes, np.zeros(1)), 0.0
    benchmarks = next(iter(scored.values())).benchmarks
    rows = dict(zip(scored, _by_problem(list(scored.values())), strict=True))
    nothing = np.zeros_like(next(iter(rows.values())))
    least_variance = sum(2 / benchmark.problems**2 for benchmark in benchmarks) / len(benchmarks) ** 2
    return {trial: rows.get(trial, nothing) for trial in outcomes}, least_variance


def _by_problem(runs: Sequence[SeedScores]) -> Floats:
    """Return each run's score, and then each problem's deviation. A problem in two benchmarks is one draw."""
    keys = np.concatenate([benchmark.keys for benchmark in runs[0].benchmarks if benchmark.keys is not None])
    problems = np.unique(keys, return_inverse=True)[1]
    rows = []
    for run in runs:
        answers = [benchmark.by_problem[0] for benchmark in run.benchmarks if benchmark.by_problem is not None]
        means = [scores.mean() for scores in answers]
        deviations = np.concatenate(
            [(scores - mean) / len(scores) for scores, mean in zip(answers, means, strict=True)]
        )
        rows.append(np.append(sum(means), np.bincount(problems, deviations)) / len(answers))
    return np.array(rows)


def _collapse_shares(design: Design, outcomes: Mapping[Trial, Outcome], level: float) -> dict[str, Effect]:
    """Split the difference in the chance of a collapse. Its variance is at least that of collapses at random."""
    collapsed = {trial: float(outcome.collapse is not None) for trial, outcome in outcomes.items()}
    chance = fmean(collapsed.values())
    if not chance:
        return {}
    sums = []
    for share in shapley.shares(design, {trial: np.array([value]) for trial, value in collapsed.items()}):
        at_random = chance * (1 - chance) * share.squared_weights
        sums.append(replace(share, variance=replace(share.variance, problems=at_random, shared=at_random)))
    return _effects(design.settings, sums, 0.0, level)


def _effects(keys: Sequence[Key], sums: Sequence[shapley.Sum], more_variance: float, level: float) -> dict[Key, Effect]:
    """Return the effects from the largest down. Holm's rule divides the level among those that are still open."""
    values = [round(total.value, 12) + 0.0 for total in sums]  # what is smaller is rounding
    variances = [replace(total.variance, problems=total.variance.problems + more_variance) for total in sums]
    still_open = set(range(len(keys)))
    while still_open:
        divided = level / len(still_open)
        passed = {index for index in still_open if abs(values[index]) > variances[index].half_width(divided)}
        if not passed:
            break
        still_open -= passed
    effects = {}
    for index in sorted(range(len(keys)), key=lambda index: -abs(values[index])):
        value, half = values[index], variances[index].half_width(ALPHA)
        size = Estimate(value, max(value - half, min(value, -1)), min(value + half, max(value, 1)))
        effects[keys[index]] = Effect(size, index not in still_open)
    return effects


def _is_measurable(two: tuple[str, str], design: Design, cell_of: CellOf) -> bool:
    """Return False if a mixture was not trained, or if so many train alike that the interaction is always 0."""
    if design.is_sampled:
        return False
    by_cell: dict[Hashable, float] = defaultdict(float)
    for mixture in shapley.mixtures(design.settings):
        by_cell[cell_of(mixture)] += shapley.interaction_weight(two, mixture, design.settings)
    return not np.allclose(list(by_cell.values()), 0)


def _random_mixtures(settings: Sequence[str]) -> list[Mixture]:
    draws = random.Random(0)
    drawn = [frozenset(draws.sample(settings, draws.randint(1, len(settings)))) for _ in range(PROBES)]
    return [frozenset(), frozenset(settings), *drawn]
