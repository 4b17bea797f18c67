"""Differences between variants of one model, corrected for their number, and tallies of wins across models."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby, product
from typing import TypeVar

from scipy.stats import binomtest, false_discovery_control

from ablate.analysis import paper
from ablate.analysis.inference.intervals import ALPHA, Estimate, difference
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.variants import Variant, overridden_parts
from ablate.analysis.study import Study
from ablate.analysis.words import counted

T = TypeVar("T", bound="DifferenceTest")


@dataclass(frozen=True)
class DifferenceTest:
    gap: Estimate
    p: float
    same_gradient: bool
    one_seed: bool
    p_corrected: float = field(default=1.0, kw_only=True)

    @property
    def is_significant(self) -> bool:
        """Beyond the noise that can be measured here."""
        return self.p_corrected <= ALPHA

    @property
    def is_real(self) -> bool:
        return self.is_significant and not self.one_seed

    @property
    def verdict(self) -> str:
        if self.same_gradient:
            return "same gradient"
        return "real" if self.is_real else "these runs only" if self.is_significant else "not shown"


@dataclass(frozen=True)
class Comparison(DifferenceTest):
    first: Variant
    second: Variant
    columns: tuple[Column, ...]  # several for a mean
    overall: bool  # over all the benchmarks that decide between these two
    seeds: tuple[int, int]

    @property
    def confounders(self) -> list[str]:
        """Settings in which two objectives differ besides their definition."""
        a, b = self.first, self.second
        if a.objective == b.objective:
            return []
        keys = [key for key in a.shown if key in b.shown and a.shown[key] != b.shown[key]]
        return [key for key in keys if _is_shared(key, a, b) and not _defines(key, a, b)]

    @property
    def missing(self) -> str:
        """The seeds that it lacks. Those that failed may have been the worst."""
        sides = zip((self.first, self.second), self.seeds, strict=True)
        return "; ".join(f"{n} of {len(each.cells)} seeds of {each.label}" for each, n in sides if n < len(each.cells))

    def seen_from(self, variant: Variant) -> "Comparison":
        if variant is self.first:
            return self
        return replace(self, first=self.second, second=self.first, gap=-self.gap, seeds=(self.seeds[1], self.seeds[0]))


@dataclass(frozen=True)
class SignTest:
    first: str
    second: str
    wins: int
    losses: int
    ties: int

    @property
    def p(self) -> float:
        """Of the two-sided sign test, which leaves ties out."""
        return float(binomtest(self.wins, self.wins + self.losses).pvalue) if self.wins + self.losses else 1.0

    def __str__(self) -> str:
        wins, losses, ties = counted(self.wins, "win"), counted(self.losses, "loss", "es"), counted(self.ties, "tie")
        return f"{wins}, {losses} and {ties} (sign test {p_text(self.p, 'p ')})"


def compare(study: Study) -> list[Comparison]:
    """With Benjamini and Hochberg's correction.

    The overall comparisons decide the findings, so they are a family of their own. Hundreds on single small benchmarks
    would drown them.
    """
    found = [each for second, first in pairs(study) for each in _of_pair(study, first, second)]
    return correct_p_values(found, lambda each: each.overall)


def correct_p_values(tests: Sequence[T], family_of: Callable[[T], bool]) -> list[T]:
    found = list(tests)
    for family in (True, False):
        if tested := [i for i, each in enumerate(tests) if family_of(each) == family and not each.same_gradient]:
            for i, p_corrected in zip(
                tested, false_discovery_control([tests[i].p for i in tested]).reshape(-1), strict=True
            ):
                found[i] = replace(tests[i], p_corrected=float(p_corrected))
    return found


def pairs(study: Study) -> Iterator[tuple[Variant, Variant]]:
    """As little changes as can be: the objective under the same swept settings, or one axis of one objective."""
    for model in study.models:
        groups = [list(each) for _, each in groupby(study.of_model(model), lambda variant: variant.objective)]
        for index, group in enumerate(groups):
            yield from _adjacent_pairs(group)
            for later in groups[index + 1 :]:
                matched = [(a, b) for a, b in product(group, later) if not _conflict(a, b)]
                yield from matched or product(group, later)  # on grids of their own; the comparison says so


def _adjacent_pairs(variants: Sequence[Variant]) -> Iterator[tuple[Variant, Variant]]:
    """Pairs with no variant between them. An axis may be several keys, as a batch size changes the number of steps."""
    apart = {
        (a, b): {k for k in a.distinguishing | b.distinguishing if a.distinguishing.get(k) != b.distinguishing.get(k)}
        for a, b in product(variants, repeat=2)
    }
    for a, b in combinations(variants, 2):
        if not any(apart[a, c] < apart[a, b] and apart[c, b] < apart[a, b] for c in variants):
            yield a, b


def _conflict(a: Variant, b: Variant) -> bool:
    return any(
        key in b.distinguishing and a.distinguishing[key] != b.distinguishing[key] and _is_shared(key, a, b)
        for key in a.distinguishing
    )


def sign_tests(comparisons: Sequence[Comparison]) -> list[SignTest]:
    """Each model and benchmark counts once, by the mean over seeds."""
    gaps: dict[tuple[str, str], list[float]] = defaultdict(list)
    for each in comparisons:
        if len(each.columns) == 1:
            gaps[each.first.label, each.second.label].append(each.gap.value)
    return [
        SignTest(*labels, sum(gap > 0 for gap in each), sum(gap < 0 for gap in each), each.count(0))
        for labels, each in gaps.items()
    ]


def describe(columns: Sequence[Column]) -> str:
    if len(columns) == 1:
        return columns[0].name
    names = " and ".join(column.benchmark for column in columns) if len(columns) == 2 else f"{len(columns)} benchmarks"
    return f"the mean of {names}{' (partial)' if any(column.partial for column in columns) else ''}"


def p_text(p: float, name: str = "") -> str:
    return f"{name}< 0.001" if p < 0.001 else f"{name}{'= ' if name else ''}{p:.{3 if p < 0.1 else 2}f}"


def _of_pair(study: Study, first: Variant, second: Variant) -> Iterator[Comparison]:
    overall = tuple(study.overall_columns(first, second))
    same = first.gradient_hash is not None and first.gradient_hash == second.gradient_hash
    for columns in dict.fromkeys([overall, *((column,) for column in study.shared_columns(first, second))]):
        a, b = study.scores(first, columns), study.scores(second, columns)
        if a and b:
            (gap, p), seeds = difference(a, b), (len(a.seeds), len(b.seeds))
            one_seed = (first.trains and seeds[0] == 1) or (second.trains and seeds[1] == 1)
            yield Comparison(gap, p, same, one_seed, first, second, columns, columns == overall, seeds)


def _is_shared(key: str, a: Variant, b: Variant) -> bool:
    """SFT's rate, batch and steps are not comparable with RL's."""
    return a.source == b.source or not key.startswith("train.")


def _defines(key: str, a: Variant, b: Variant) -> bool:
    """Whether the two objectives differ in this part by their very names. A user's own is as they wrote it."""
    changed = [
        overridden_parts(x.objective, x.settings) if x.objective in paper.OBJECTIVES else x.distinguishing
        for x in (a, b)
    ]
    return key.startswith("objective.") and not any(key in keys for keys in changed)
