"""What each crossed setting does on average, and how far one's effect depends on another.

An effect is a difference between two means over variants, taken for each seed and problem. So it gets the interval of
any other paired difference. docs/statistics.md has the definitions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import prod

import numpy as np
from scipy.stats import false_discovery_control

from ablate.analysis.inference.intervals import ALPHA, Estimate, Part, Sample, difference
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.grid import Grid, Place, grid_of
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import counted


@dataclass(frozen=True)
class Effect:
    changes: tuple[tuple[str, str, str], ...]  # a factor, its first level and another. Two make an interaction
    size: Estimate
    p: float
    same_gradient: bool  # it sets variants against their twins alone
    one_seed: bool
    q: float = 1.0  # p, corrected

    @property
    def name(self) -> str:
        return " × ".join(f"{factor}: {first} → {other}" for factor, first, other in self.changes)

    @property
    def is_interaction(self) -> bool:
        return len(self.changes) > 1

    @property
    def is_real(self) -> bool:
        return self.q <= ALPHA and not self.one_seed

    @property
    def verdict(self) -> str:
        if self.same_gradient:
            return "same gradient"
        return "real" if self.is_real else "these runs only" if self.q <= ALPHA else "not shown"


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
        shared = {each: replace(each, cells=tuple(c for c in each.cells if c.seed in seeds)) for each in variants}
        samples = {each: sample for each in variants if (sample := study.sample(shared[each], columns))}
        at_places = {place: samples[each] for place, each in grid.variants.items()}
        found.append(Crossing(model, columns, tuple(variants), len(seeds), effects(grid, at_places)))
    return found, notes


def effects(grid: Grid, samples: Mapping[Place, Sample]) -> list[Effect]:
    """The main effects and those of pairs are two families, each with Benjamini and Hochberg's correction."""
    found = []
    for count in (1, 2):
        contrasts = [(levels, _signs(grid, levels)) for levels in _changes(grid, count)]
        family = [_effect(grid, samples, levels, signs) for levels, signs in contrasts if signs]
        if tested := [place for place, each in enumerate(family) if not each.same_gradient]:
            corrected = false_discovery_control([family[place].p for place in tested]).reshape(-1)
            for place, q in zip(tested, corrected, strict=True):
                family[place] = replace(family[place], q=float(q))
        found += family
    return found


def _changes(grid: Grid, count: int) -> Iterator[dict[int, int]]:
    """Levels other than the first, by factor."""
    for factors in combinations(range(len(grid.factors)), count):
        for levels in product(*(range(1, len(grid.factors[factor].levels)) for factor in factors)):
            yield dict(zip(factors, levels, strict=True))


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
    gap, p = difference(*(_mean([samples[place] for place in signs if signs[place] == sign]) for sign in (1, -1)))
    balance: Counter[object] = Counter()
    for place, sign in signs.items():
        balance[grid.variants[place].gradient or grid.variants[place]] += sign
    scale = len(levels)  # a difference of differences has two terms on each side
    return Effect(
        tuple((each.name, each.level(0), each.level(levels[f])) for f in levels for each in [grid.factors[f]]),
        Estimate(scale * gap.value, scale * gap.low, scale * gap.high),
        p,
        same_gradient=not any(balance.values()),
        one_seed=len(next(iter(samples.values())).seeds) == 1,
    )


def _mean(samples: Sequence[Sample]) -> Sample:
    """Of samples with the same seeds and benchmarks."""
    return Sample(samples[0].seeds, tuple(map(_mean_part, zip(*(each.parts for each in samples), strict=True))))


def _mean_part(parts: Sequence[Part]) -> Part:
    first = parts[0]
    known = [each.scores for each in parts if each.scores is not None and np.array_equal(each.keys, first.keys)]  # type: ignore[arg-type]
    if len(known) == len(parts):
        return Part.of(np.mean(known, axis=0), first.keys)
    return Part(np.mean([each.accuracies for each in parts], axis=0), first.problems)
