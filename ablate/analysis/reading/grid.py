"""Find the factorial design in a sweep: the settings that it crosses, and the variant at each combination."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.names import setting_text, usual_parts
from ablate.analysis.reading.variants import Variant
from ablate.analysis.words import listed

OBJECTIVE = "objective"
GridIndex = tuple[int, ...]  # a level of each factor


@dataclass(frozen=True)
class Factor:
    """A setting that a factorial design varies, or the objective itself, with the values that it takes."""

    keys: tuple[str, ...]  # several where they only change together, as a batch size changes the number of steps
    levels: tuple[tuple[Any, ...], ...]  # the values of the keys. The first is the reference level

    @property
    def name(self) -> str:
        return " & ".join(key.removeprefix("objective.").removeprefix("train.") for key in self.keys)

    def applies_to(self, variant: Variant) -> bool:
        """Whether the factor is active in the variant. The clip range, for example, is inactive without clipping."""
        return self.keys[0] == OBJECTIVE or self.keys[0] in variant.settings

    def change(self, level: int) -> str:
        """Return a label such as "kl_coef: 0.005 → 0.0" for the change from the reference level to `level`."""
        texts = [" & ".join(map(str if self.keys == (OBJECTIVE,) else setting_text, each)) for each in self.levels]
        if self.keys in (("reward.functions",), ("reward.verifier",)):
            names = [" + ".join(re.findall(r"(\w+)@", str(each))) or "none" for each in self.levels]
            texts = names if len(set(names)) == len(names) else texts  # an edited function has its name twice
        first, other = texts[0], texts[level]
        return f"{self.name}: {first} → {other}"


@dataclass(frozen=True)
class Grid:
    """A full factorial design, with one variant for each combination of the factors' levels."""

    factors: tuple[Factor, ...]
    variants: dict[GridIndex, Variant]  # a variant has several found if a factor is inactive in it


def largest_grid(variants: Sequence[Variant]) -> tuple[Grid | None, list[str]]:
    """Return one model's largest grid of two or more factors, and a warning about the variants that it leaves out."""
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
        f"The effects on {variants[0].model} leave out {'cells of ' if best else ''}{listed(left_out)}: they need "
        f"every combination of {listed([each.name for each in factors])} exactly once, with all else the same."
    ]


def _grid(factors: tuple[Factor, ...], first: str, by_objective: Mapping[str, Sequence[Variant]]) -> Grid | None:
    """Return the grid of the objective `first`, joined by the other objectives that were swept in the same way."""
    if not (pattern := _variants_by_index(factors, by_objective[first])):
        return None
    whole = {}
    for name, variants in by_objective.items():
        # An objective in which no factor is active would only dilute the others' effects.
        is_swept = any(factor.applies_to(each) for factor in factors for each in variants)
        is_swept = is_swept and _has_like_stages(variants, by_objective[first])
        own = _variants_by_index(factors, variants) if is_swept else {}
        if own and all(_is_alike(own[index], pattern[index], factors) for index in pattern):
            whole[name] = own
    if len(whole) == 1:
        return Grid(factors, pattern) if len(factors) > 1 else None
    objectives = Factor((OBJECTIVE,), tuple((name,) for name in whole))
    stacked = {(level, *index): each for level, own in enumerate(whole.values()) for index, each in own.items()}
    return Grid((objectives, *factors), stacked)


def _factors(variants: Sequence[Variant]) -> tuple[Factor, ...]:
    """Return the factors that vary. Keys form one if they change together and are active in the same variants."""
    by_pattern: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for variant in variants for key in variant.swept):
        values = [repr(each.settings[key]) if key in each.settings else None for each in variants]
        if len(set(values) - {None}) > 1:
            by_pattern[tuple(values.index(value) if value else -1 for value in values)].append(key)
    return tuple(Factor(tuple(keys), tuple(_levels(keys, variants))) for keys in by_pattern.values())


def _levels(keys: Sequence[str], variants: Sequence[Variant]) -> Iterator[tuple[Any, ...]]:
    """Yield the values of the keys, starting with the reference level: the paper's value, GRPO's, or else null."""
    usual = paper.OUR_CHOICES | paper.TRAINING["rollouts"] | usual_parts("grpo")
    usual |= usual_parts(variants[0].objective)
    found = [tuple(each.settings[key] for key in keys) for each in variants if keys[0] in each.settings]
    levels = {repr(level): level for level in found}.values()
    yield from sorted(levels, key=lambda level: level[0] != usual.get(keys[0]))


def _has_like_stages(ours: Sequence[Variant], theirs: Sequence[Variant]) -> bool:
    """Whether a factor means the same for two objectives. In SFT followed by RL, `train.learning_rate` is SFT's."""
    if ours[0].is_plain and theirs[0].is_plain:
        return True
    sources = [list(dict.fromkeys(stage.learns_from for stage in variants[0].stages)) for variants in (ours, theirs)]
    keys = [{factor.keys for factor in _factors(variants)} for variants in (ours, theirs)]
    return sources[0] == sources[1] and keys[0] == keys[1]


def _is_alike(a: Variant, b: Variant, factors: Sequence[Factor]) -> bool:
    """Whether two variants differ only in the factors and in their objectives' definitions, such as SFT's own rate."""
    own = ("objective.",) if a.source == b.source else ("objective.", "train.")
    keys = {key for key in a.shown.keys() & b.shown.keys() if not key.startswith(own)}
    keys |= {key for each in (a, b) for key in each.overridden}
    keys -= {key for factor in factors for key in factor.keys}
    return all(a.settings[key] == b.settings[key] for key in keys if key in a.settings and key in b.settings)


def _variants_by_index(factors: Sequence[Factor], variants: Sequence[Variant]) -> dict[GridIndex, Variant]:
    """Return the variant at each combination of levels, or nothing unless every combination has exactly one."""
    found = {}
    for index in product(*(range(len(factor.levels)) for factor in factors)):
        levels = zip(factors, index, strict=True)
        wanted = [pair for factor, level in levels for pair in zip(factor.keys, factor.levels[level], strict=True)]
        fitting = [each for each in variants if all(each.settings.get(key, value) == value for key, value in wanted)]
        if len(fitting) != 1:
            return {}
        found[index] = fitting[0]
    return found
