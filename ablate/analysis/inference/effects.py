"""What each crossed setting does on average, and how far one's effect depends on another.

An effect is a difference between two means over variants, taken for each seed and problem. So it gets the interval of
any other paired difference. docs/statistics.md has the definitions.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod

import numpy as np

from ablate.analysis.inference.comparisons import DifferenceTest, corrected
from ablate.analysis.inference.intervals import Estimate, Part, Sample, difference
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.grid import Grid, Place, grid_of
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import counted


@dataclass(frozen=True)
class Effect(DifferenceTest):
    name: str  # such as "kl_coef: 0.005 → 0.0"
    is_interaction: bool


@dataclass(frozen=True)
class Crossing:
    model: str
    columns: tuple[Column, ...]
    variants: tuple[Variant, ...]
    seeds: int
    effects: list[Effect]


def crossings(study: Study) -> tuple[list[Crossing], list[str]]:
    """One for each model whose settings are crossed, and sentences on what is left out."""
    found, notes = [], []
    for model in study.models:
        grid, left_out = grid_of(study.of_model(model))
        notes += left_out
        if not grid:
            continue
        variants = list(dict.fromkeys(grid.variants.values()))
        columns = tuple(study.deciding_columns(*variants))
        seeds = set.intersection(*({cell.seed for cell in cells_with(each, columns)} for each in variants))
        if not columns or not seeds:
            notes.append(f"The effects on {model} need a seed and a benchmark that all {len(variants)} variants have.")
            continue
        if any(cell.seed not in seeds for each in variants for cell in each.cells):
            notes.append(f"The effects on {model} rest on the {counted(len(seeds), 'seed')} that all variants have.")
        samples = {at: sample for at, each in grid.variants.items() if (sample := study.sample(each, columns, seeds))}
        found.append(Crossing(model, columns, tuple(variants), len(seeds), effects(grid, samples)))
    return found, notes


def effects(grid: Grid, samples: Mapping[Place, Sample]) -> list[Effect]:
    """The main effects and those of pairs are two families, each with Benjamini and Hochberg's correction."""
    found = []
    for factors in (*combinations(range(len(grid.factors)), 1), *combinations(range(len(grid.factors)), 2)):
        for others in product(*(range(1, len(grid.factors[factor].levels)) for factor in factors)):
            levels = dict(zip(factors, others, strict=True))
            if signs := _signs(grid, levels):
                found.append(_effect(grid, samples, levels, signs))
    return corrected(found, lambda each: each.is_interaction)


def _signs(grid: Grid, levels: Mapping[int, int]) -> dict[Place, int]:
    """+1 and −1 for the two sides. Values of the other factors under which a changed one is idle are left out."""
    by_others: dict[Place, dict[Place, int]] = defaultdict(dict)
    for place in grid.variants:
        if sign := prod((place[factor] == level) - (place[factor] == 0) for factor, level in levels.items()):
            by_others[tuple(level for factor, level in enumerate(place) if factor not in levels)][place] = sign
    return {
        place: sign
        for signs in by_others.values()
        if all(grid.factors[factor].applies_to(grid.variants[place]) for place in signs for factor in levels)
        for place, sign in signs.items()
    }


def _effect(
    grid: Grid, samples: Mapping[Place, Sample], levels: Mapping[int, int], signs: Mapping[Place, int]
) -> Effect:
    plus, minus = (_mean([samples[place] for place in signs if signs[place] == sign]) for sign in (1, -1))
    gap, p = difference(plus, minus)
    balance: Counter[object] = Counter()
    for place, sign in signs.items():
        balance[grid.variants[place].gradient or grid.variants[place]] += sign
    scale = len(levels)  # a difference of differences has two terms on each side
    size = Estimate(scale * gap.value, scale * gap.low, scale * gap.high)
    name = " × ".join(grid.factors[factor].change(level) for factor, level in levels.items())
    same_gradient, one_seed = not any(balance.values()), len(plus.seeds) == 1
    return Effect(size, p, same_gradient, one_seed, name, is_interaction=len(levels) > 1)


def _mean(samples: Sequence[Sample]) -> Sample:
    """Of samples with the same seeds and benchmarks."""
    means = []
    for parts in zip(*(each.parts for each in samples), strict=True):
        if all(each.scores is not None and np.array_equal(each.keys, parts[0].keys) for each in parts):  # type: ignore[arg-type]
            means.append(Part.of(np.mean(np.array([each.scores for each in parts]), axis=0), parts[0].keys))
        else:
            means.append(Part(np.mean([each.accuracies for each in parts], axis=0), parts[0].problems))
    return Sample(samples[0].seeds, tuple(means))
