"""The settings that a sweep crosses, and the variant at each of their combinations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.variants import Variant, short
from ablate.analysis.words import listed

OBJECTIVE = "objective"
Place = tuple[int, ...]  # a level of each factor


@dataclass(frozen=True)
class Factor:
    keys: tuple[str, ...]  # several where they only change together, as a batch size changes the number of steps
    levels: tuple[tuple[Any, ...], ...]  # the values of the keys. The first is the one that others are set against

    @property
    def name(self) -> str:
        return " & ".join(key.removeprefix("objective.").removeprefix("train.") for key in self.keys)

    def level(self, place: int) -> str:
        return " & ".join(map(short, self.levels[place]))


@dataclass(frozen=True)
class Grid:
    factors: tuple[Factor, ...]
    variants: dict[Place, Variant]  # one stands at several places if a factor has no effect on it


def grid_of(variants: Sequence[Variant]) -> tuple[Grid | None, list[str]]:
    """Of one model, if it crosses two factors or more. And a sentence on each objective that has part of a grid."""
    by_objective: dict[str, list[Variant]] = defaultdict(list)
    for variant in variants:
        if variant.trains and variant.settings:
            by_objective[variant.objective].append(variant)
    fullest = max(by_objective.values(), key=len, default=[])
    factors = _factors(fullest)
    filled = {name: _filled(factors, own) for name, own in by_objective.items() if _is_swept(factors, own)}
    whole = {
        name: places
        for name, places in filled.items()
        if places and _is_alike(by_objective[name][0], fullest[0], factors)
    }
    left_out = [name for name in filled if name not in whole and len(by_objective[name]) > 1]
    if len(factors) + (len(filled) > 1) < 2:
        return None, []
    notes = [
        f"The effects leave out {listed(left_out)} on {fullest[0].model}: not every combination of "
        f"{listed([each.name for each in factors])} is there exactly once, with all else the same."
    ] * bool(left_out)
    if len(whole) > 1:
        objectives = Factor((OBJECTIVE,), tuple((name,) for name in whole))
        places = {(i, *place): each for i, own in enumerate(whole.values()) for place, each in own.items()}
        return Grid((objectives, *factors), places), notes
    return Grid(factors, *whole.values()) if whole and len(factors) > 1 else None, notes


def _factors(variants: Sequence[Variant]) -> tuple[Factor, ...]:
    """A key that some of them lack, because another leaves it idle, is never merged with one that all have."""
    by_pattern: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for variant in variants for key in variant.own):
        values = [repr(each.settings[key]) if key in each.settings else None for each in variants]
        if len(set(values) - {None}) > 1:
            by_pattern[tuple(values.index(value) if value else -1 for value in values)].append(key)
    return tuple(Factor(tuple(keys), tuple(_levels(keys, variants))) for keys in by_pattern.values())


def _levels(keys: Sequence[str], variants: Sequence[Variant]) -> Iterator[tuple[Any, ...]]:
    """The paper's value comes first, or else GRPO's."""
    usual = paper.OUR_CHOICES | paper.TRAINING["rollouts"] | paper.usual_parts("grpo")
    usual |= paper.usual_parts(variants[0].objective)
    found = [tuple(each.settings[key] for key in keys) for each in variants if keys[0] in each.settings]
    levels = {repr(level): level for level in found}.values()
    yield from sorted(levels, key=lambda level: level[0] != usual.get(keys[0], ...))


def _is_swept(factors: Sequence[Factor], variants: Sequence[Variant]) -> bool:
    """An objective on which no factor has an effect would only thin out the others' effects."""
    return any(key in each.settings for factor in factors for key in factor.keys for each in variants)


def _is_alike(variant: Variant, other: Variant, factors: Sequence[Factor]) -> bool:
    """In all but the factors and the objective. SFT has a rate and a batch size of its own."""
    own = ("objective.",) if variant.source == other.source else ("objective.", "train.")
    keys = (variant.shown.keys() & other.shown.keys()) - {key for factor in factors for key in factor.keys}
    return all(variant.shown[key] == other.shown[key] for key in keys if not key.startswith(own))


def _filled(factors: Sequence[Factor], variants: Sequence[Variant]) -> dict[Place, Variant]:
    """Empty unless every place has just one."""
    places = {}
    for place in product(*(range(len(factor.levels)) for factor in factors)):
        wanted = [
            pair for f, level in zip(factors, place, strict=True) for pair in zip(f.keys, f.levels[level], strict=True)
        ]
        fitting = [each for each in variants if all(each.settings.get(key, value) == value for key, value in wanted)]
        if len(fitting) != 1:
            return {}
        places[place] = fitting[0]
    return places
