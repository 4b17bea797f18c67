"""The main effects and two-way interactions of a factorial sweep. docs/report.md has the definitions.

An effect is a difference between two means over variants, so it gets the interval of any other paired difference.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import prod

import numpy as np

from ablate.analysis.inference.comparisons import DifferenceTest, correct_p_values
from ablate.analysis.inference.confounds import Confound, confounds
from ablate.analysis.inference.intervals import BenchmarkScores, Estimate, SeedScores, difference
from ablate.analysis.inference.verdict import side_faults
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.grid import Grid, GridIndex, largest_grid
from ablate.analysis.reading.outcomes import Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import counted


@dataclass(frozen=True)
class Effect(DifferenceTest):
    """The main effect of one change of setting, or the interaction of two."""

    name: str  # such as "kl_coef: 0.005 → 0.0"
    is_interaction: bool
    confounds: tuple[Confound, ...] = ()


@dataclass(frozen=True)
class Factorial:
    """The effects in one model's factorial design, and the results that they were estimated from."""

    model: str
    columns: tuple[Column, ...]
    variants: tuple[Variant, ...]
    seeds: int
    effects: list[Effect]


def factorials(study: Study) -> tuple[list[Factorial], list[str]]:
    """Return the effects for each model whose settings are crossed, and warnings about what is left out."""
    found, notes = [], []
    for model in study.models:
        grid, left_out = largest_grid(study.of_model(model))
        notes += left_out
        if not grid:
            continue
        variants = list(dict.fromkeys(grid.variants.values()))
        columns = tuple(study.overall_columns(*variants))
        seeds = set.intersection(*({cell.seed for cell in cells_with(each, columns)} for each in variants))
        if not columns or not seeds:
            notes.append(f"The effects on {model} need a seed and a benchmark that all {len(variants)} variants have.")
            continue
        if any(cell.seed not in seeds for each in variants for cell in each.cells):
            notes.append(f"The effects on {model} use only the {counted(len(seeds), 'seed')} that all variants have.")
        scores = {at: own for at, each in grid.variants.items() if (own := study.scores(each, columns, seeds))}
        sides = {at: study.side(each, columns, seeds) for at, each in grid.variants.items()}
        found.append(Factorial(model, columns, tuple(variants), len(seeds), effects(grid, scores, sides)))
    return found, notes


def effects(
    grid: Grid, scores: Mapping[GridIndex, SeedScores], sides: Mapping[GridIndex, Side] | None = None
) -> list[Effect]:
    """Return the main effects and the interactions, corrected for multiple comparisons as two families."""
    found = []
    for factors in (*combinations(range(len(grid.factors)), 1), *combinations(range(len(grid.factors)), 2)):
        for others in product(*(range(1, len(grid.factors[factor].levels)) for factor in factors)):
            levels = dict(zip(factors, others, strict=True))
            if signs := _contrast(grid, levels):
                effect = _effect(grid, scores, levels, signs)
                found.append(_with_caveats(effect, sides, signs) if sides else effect)
    return correct_p_values(found, lambda each: each.is_interaction)


def _with_caveats(effect: Effect, sides: Mapping[GridIndex, Side], signs: Mapping[GridIndex, int]) -> Effect:
    """Return the effect with the faults of its variants, or else with the confounds between its two halves."""
    if faults := dict.fromkeys(fault.text for index in signs for fault in side_faults(sides[index])):
        return replace(effect, faults=tuple(faults))
    names = ("one half", "the other") if effect.is_interaction else ("the changed variants", "the others")
    plus, minus = (
        Side(name, [run for index in signs if signs[index] == sign for run in sides[index].runs])
        for name, sign in zip(names, (1, -1), strict=True)
    )
    scale = 2 if effect.is_interaction else 1
    gap = Estimate(effect.gap.value / scale, effect.gap.low / scale, effect.gap.high / scale)
    found = confounds(plus, minus, gap, margin=None)
    # The halves of an interaction are no recipes, so their own figures would say nothing to a reader.
    return replace(effect, confounds=tuple(replace(own, text=own.brief) for own in found) if scale > 1 else found)


def _contrast(grid: Grid, levels: Mapping[int, int]) -> dict[GridIndex, int]:
    """Return +1 or −1 for each variant in the effect, leaving out combinations in which a factor is inactive."""
    by_others: dict[GridIndex, dict[GridIndex, int]] = defaultdict(dict)
    for index in grid.variants:
        if sign := prod((index[factor] == level) - (index[factor] == 0) for factor, level in levels.items()):
            by_others[tuple(level for factor, level in enumerate(index) if factor not in levels)][index] = sign
    return {
        index: sign
        for signs in by_others.values()
        if all(grid.factors[factor].applies_to(grid.variants[index]) for index in signs for factor in levels)
        for index, sign in signs.items()
    }


def _effect(
    grid: Grid, scores: Mapping[GridIndex, SeedScores], levels: Mapping[int, int], signs: Mapping[GridIndex, int]
) -> Effect:
    plus, minus = (_mean([scores[index] for index in signs if signs[index] == sign]) for sign in (1, -1))
    gap, p = difference(plus, minus)
    balance: Counter[object] = Counter()
    for index, sign in signs.items():
        balance[grid.variants[index].gradient_hash or grid.variants[index]] += sign
    scale = len(levels)  # a difference of differences has two terms on each side
    size = Estimate(scale * gap.value, scale * gap.low, scale * gap.high)
    name = " × ".join(grid.factors[factor].change(level) for factor, level in levels.items())
    same_gradient, one_seed = not any(balance.values()), len(plus.seeds) == 1
    return Effect(size, p, same_gradient, one_seed, name, is_interaction=len(levels) > 1)


def _mean(scores: Sequence[SeedScores]) -> SeedScores:
    """Average the scores of variants that have the same seeds and benchmarks."""
    means = []
    for group in zip(*(each.benchmarks for each in scores), strict=True):
        if all(each.by_problem is not None and np.array_equal(each.keys, group[0].keys) for each in group):
            means.append(BenchmarkScores.of(np.array([each.by_problem for each in group]).mean(0), group[0].keys))
        else:
            means.append(BenchmarkScores(np.mean([each.accuracies for each in group], axis=0), group[0].problems))
    return SeedScores(scores[0].seeds, tuple(means))
