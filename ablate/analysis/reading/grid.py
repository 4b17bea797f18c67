"""The settings that a sweep crosses, and the variant at each of their combinations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.variants import Variant, overridden_parts, setting_text
from ablate.analysis.words import listed

OBJECTIVE = "objective"
GridIndex = tuple[int, ...]  # a level of each factor


@dataclass(frozen=True)
class Factor:
    keys: tuple[str, ...]  # several where they only change together, as a batch size changes the number of steps
    levels: tuple[tuple[Any, ...], ...]  # the values of the keys. The first is the one that others are set against

    @property
    def name(self) -> str:
        return " & ".join(key.removeprefix("objective.").removeprefix("train.") for key in self.keys)

    def applies_to(self, variant: Variant) -> bool:
        """Another setting may leave it idle, as no clip leaves the clip's width."""
        return self.keys[0] == OBJECTIVE or self.keys[0] in variant.settings

    def change(self, level: int) -> str:
        first, other = (" & ".join(map(setting_text, self.levels[each])) for each in (0, level))
        return f"{self.name}: {first} → {other}"


@dataclass(frozen=True)
class Grid:
    factors: tuple[Factor, ...]
    variants: dict[GridIndex, Variant]  # one stands at several places if a factor has no effect on it


def largest_grid(variants: Sequence[Variant]) -> tuple[Grid | None, list[str]]:
    """The largest of one model that crosses two factors or more, and a sentence on the sweeps that it leaves out."""
    by_objective: dict[str, list[Variant]] = defaultdict(list)
    for variant in variants:
        if variant.trains and variant.settings:
            by_objective[variant.objective].append(variant)
    swept = {name: factors for name, own in by_objective.items() if (factors := _factors(own))}
    grids = [grid for name, factors in swept.items() if (grid := _grid(factors, name, by_objective))]
    best = max(grids, key=lambda grid: len(set(grid.variants.values())), default=None)
    inside = set(best.variants.values()) if best else set()
    left_out = [name for name in swept if not inside.issuperset(by_objective[name])]
    if not left_out or (len(swept) == 1 and len(swept[left_out[0]]) == 1):
        return best, []
    factors = best.factors if best else max(swept.values(), key=len)
    return best, [
        f"The effects on {variants[0].model} leave out {'cells of ' * bool(best)}{listed(left_out)}: they need every "
        f"combination of {listed([each.name for each in factors])} just once, with all else the same."
    ]


def _grid(factors: tuple[Factor, ...], first: str, by_objective: Mapping[str, Sequence[Variant]]) -> Grid | None:
    """Of the objective `first`, and of the others that fit beside it."""
    if not (pattern := _variants_by_index(factors, by_objective[first])):
        return None
    filled = {name: _variants_by_index(factors, own) for name, own in by_objective.items() if _is_swept(factors, own)}
    whole = {
        name: own
        for name, own in filled.items()
        if own and all(_is_alike(own[index], pattern[index], factors) for index in pattern)
    }
    if len(whole) == 1:
        return Grid(factors, pattern) if len(factors) > 1 else None
    objectives = Factor((OBJECTIVE,), tuple((name,) for name in whole))
    stacked = {(level, *index): each for level, own in enumerate(whole.values()) for index, each in own.items()}
    return Grid((objectives, *factors), stacked)


def _factors(variants: Sequence[Variant]) -> tuple[Factor, ...]:
    """A key that some of them lack, because another leaves it idle, is never merged with one that all have."""
    by_pattern: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for variant in variants for key in variant.distinguishing):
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
    return any(factor.applies_to(each) for factor in factors for each in variants)


def _is_alike(a: Variant, b: Variant, factors: Sequence[Factor]) -> bool:
    """In all but the factors and what defines their objectives. SFT has a rate and a batch size of its own."""
    own = ("objective.",) if a.source == b.source else ("objective.", "train.")
    keys = {key for key in a.shown.keys() & b.shown.keys() if not key.startswith(own)}
    keys |= {key for each in (a, b) for key in overridden_parts(each.objective, each.settings)}
    keys -= {key for factor in factors for key in factor.keys}
    return all(a.settings[key] == b.settings[key] for key in keys if key in a.settings and key in b.settings)


def _variants_by_index(factors: Sequence[Factor], variants: Sequence[Variant]) -> dict[GridIndex, Variant]:
    """Empty unless every place has just one."""
    indices = {}
    for index in product(*(range(len(factor.levels)) for factor in factors)):
        wanted = [
            pair for f, level in zip(factors, index, strict=True) for pair in zip(f.keys, f.levels[level], strict=True)
        ]
        fitting = [each for each in variants if all(each.settings.get(key, value) == value for key, value in wanted)]
        if len(fitting) != 1:
            return {}
        indices[index] = fitting[0]
    return indices
