"""Paired differences between the variants of one model, and sign tests across models and benchmarks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, groupby, product
from typing import TypeVar

from scipy.stats import binomtest, false_discovery_control

from ablate.analysis.inference.intervals import ALPHA, Estimate, Variance, difference, difference_variance
from ablate.analysis.inference.matched_stages import forked_seeds, matched_differences
from ablate.analysis.inference.verdict import Verdict, give_verdict, side_faults
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.names import usual_parts
from ablate.analysis.reading.outcomes import Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import counted

T = TypeVar("T", bound="DifferenceTest")


@dataclass(frozen=True)
class DifferenceTest:
    """A difference in accuracy with its test. It is real if it is significant and rests on more than one seed."""

    gap: Estimate
    p: float
    same_gradient: bool
    one_seed: bool
    p_corrected: float = field(default=1.0, kw_only=True)
    family: int = field(default=0, kw_only=True)  # the number of tests that the correction covers
    faults: tuple[str, ...] = field(default=(), kw_only=True)  # of the cells that it rests on

    @property
    def is_tested(self) -> bool:
        """Whether a difference could say anything about the objectives."""
        return not (self.same_gradient or self.faults)

    @property
    def is_significant(self) -> bool:
        return self.p_corrected <= ALPHA

    @property
    def is_real(self) -> bool:
        return self.is_significant and not self.one_seed

    @property
    def verdict(self) -> str:
        if self.faults:
            return "no verdict"
        if self.same_gradient:
            return "same gradient"
        return "real" if self.is_real else "these runs only" if self.is_significant else "not shown"


@dataclass(frozen=True)
class Comparison(DifferenceTest):
    """The accuracy of `first` minus that of `second`, on one benchmark or on the mean of several."""

    first: Variant
    second: Variant
    columns: tuple[Column, ...]  # several for a mean
    overall: bool  # whether it is the pair's comparison on which the findings rest
    seeds: tuple[int, int]  # behind the gap
    sides: tuple[Side, Side]
    k: int = field(default=1, kw_only=True)  # above 1, the difference is in pass@k
    variance: Variance | None = field(default=None, kw_only=True, compare=False)

    @cached_property
    def judgement(self) -> Verdict:
        """The verdict, as `compare` and `why` would give it for this interval."""
        return give_verdict(*self.sides, self.gap, is_significant=self.is_significant, same_gradient=self.same_gradient)

    @property
    def is_real(self) -> bool:
        return self.judgement.kind in ("better", "worse")

    @property
    def verdict(self) -> str:
        return "collapse" if self.judgement.is_collapse else super().verdict

    @property
    def confounders(self) -> list[str]:
        return confounders(self.first, self.second)

    @property
    def missing(self) -> str:
        """A note on the seeds that lack a result, or an empty string. Failed seeds may have been the worst."""
        return "; ".join(
            f"{len(side.runs)} of {len(variant.cells)} seeds of {variant.label}"
            for variant, side in zip((self.first, self.second), self.sides, strict=True)
            if len(side.runs) < len(variant.cells)
        )

    def seen_from(self, variant: Variant) -> "Comparison":
        """Return the same comparison with `variant` as `first`."""
        if variant is self.first:
            return self
        seeds, sides = self.seeds[::-1], self.sides[::-1]
        return replace(self, first=self.second, second=self.first, gap=-self.gap, seeds=seeds, sides=sides)


@dataclass(frozen=True)
class SignTest:
    """How often the variant labelled `first` beats `second`, across models and benchmarks."""

    first: str
    second: str
    wins: int
    losses: int
    ties: int

    @property
    def p(self) -> float:
        """The two-sided p-value, which ignores ties."""
        return float(binomtest(self.wins, self.wins + self.losses).pvalue) if self.wins + self.losses else 1.0

    def __str__(self) -> str:
        wins, losses, ties = counted(self.wins, "win"), counted(self.losses, "loss", "es"), counted(self.ties, "tie")
        return f"{wins}, {losses} and {ties} (sign test {p_text(self.p, 'p ')})"


def compare(study: Study) -> list[Comparison]:
    """Return every paired difference. The overall ones decide the findings, so they are corrected on their own."""
    found = [each for second, first in pairs(study) for each in _of_pair(study, first, second)]
    return correct_p_values(found, lambda each: each.overall)


def correct_p_values(tests: Sequence[T], family_of: Callable[[T], bool]) -> list[T]:
    """Apply the Benjamini-Hochberg correction within each of two families. Only what is tested counts."""
    found = list(tests)
    for family in (True, False):
        if tested := [i for i, each in enumerate(tests) if family_of(each) == family and each.is_tested]:
            for i, p in zip(tested, false_discovery_control([tests[i].p for i in tested]).reshape(-1), strict=True):
                found[i] = replace(tests[i], p_corrected=float(p), family=len(tested))
    return found


def pairs(study: Study) -> Iterator[tuple[Variant, Variant]]:
    """Yield the pairs that differ in one thing: the objective, or one swept axis of the same objective."""
    for model in study.models:
        groups = [list(each) for _, each in groupby(study.of_model(model), lambda variant: variant.objective)]
        for index, group in enumerate(groups):
            yield from _adjacent_pairs(group)
            for later in groups[index + 1 :]:
                matched = [(a, b) for a, b in product(group, later) if not _conflict(a, b)]
                yield from matched or product(group, later)  # no swept values in common: all pairs, with confounders


def confounders(a: Variant, b: Variant) -> list[str]:
    """Return the settings in which two different objectives differ besides their definitions."""
    if a.objective == b.objective:
        return []
    if not (a.is_plain and b.is_plain):
        return list(dict.fromkeys(found.key for found in matched_differences(a, b)))
    keys = [key for key in a.shown if key in b.shown and a.shown[key] != b.shown[key]]
    return [key for key in keys if _is_shared(key, a, b) and not _defines(key, a, b)]


def _adjacent_pairs(variants: Sequence[Variant]) -> Iterator[tuple[Variant, Variant]]:
    """Yield the pairs that differ along one axis. An axis may span keys, as a batch size also changes the steps."""
    keys = {key for variant in variants for key in variant.swept}
    apart = {(a, b): {k for k in keys if a.swept.get(k) != b.swept.get(k)} for a, b in product(variants, repeat=2)}
    for a, b in combinations(variants, 2):
        if not any(apart[a, c] < apart[a, b] and apart[c, b] < apart[a, b] for c in variants):
            yield a, b


def _conflict(a: Variant, b: Variant) -> bool:
    """Return whether two objectives stand at different values of a setting over which both were swept."""
    differing = [key for key in a.swept if key in b.swept and a.swept[key] != b.swept[key]]
    if a.is_plain and b.is_plain:
        return any(_is_shared(key, a, b) for key in differing)
    is_matched = any(found.first_key in a.swept and found.second_key in b.swept for found in matched_differences(a, b))
    return is_matched or any(key.startswith(("then.", "anneal.")) for key in differing)


def sign_tests(comparisons: Sequence[Comparison]) -> list[SignTest]:
    """Count each pair's wins, losses and ties, once for each model and benchmark, by the mean over seeds."""
    gaps: dict[tuple[str, str], list[float]] = defaultdict(list)
    for each in comparisons:
        if len(each.columns) == 1 and not each.faults:
            gaps[each.first.label, each.second.label].append(each.gap.value)
    return [
        SignTest(*labels, sum(gap > 0 for gap in each), sum(gap < 0 for gap in each), each.count(0))
        for labels, each in gaps.items()
    ]


def describe(columns: Sequence[Column]) -> str:
    """Return what a score was measured on, such as "gsm8k" or "the mean of toy and toy_greedy"."""
    if len(columns) == 1:
        return columns[0].title if columns[0].display_name else columns[0].name
    both = " and ".join(column.display_name or column.benchmark for column in columns)
    names = both if len(columns) == 2 else f"{len(columns)} benchmarks"
    return f"the mean of {names}{' (partial)' if any(column.partial for column in columns) else ''}"


def p_text(p: float, name: str = "") -> str:
    return f"{name}< 0.001" if p < 0.001 else f"{name}{'= ' if name else ''}{p:.{3 if p < 0.1 else 2}f}"


def _of_pair(study: Study, first: Variant, second: Variant) -> Iterator[Comparison]:
    overall = tuple(study.overall_columns(first, second))
    same = first.gradient_hash is not None and first.gradient_hash == second.gradient_hash
    seeds = forked_seeds(first, second)
    for columns in dict.fromkeys([overall, *((column,) for column in study.shared_columns(first, second))]):
        a, b = study.judged_scores(first, columns, seeds), study.judged_scores(second, columns, seeds)
        if a and b:
            gap, p = difference(a, b)
            sides = study.side(first, columns, seeds), study.side(second, columns, seeds)
            yield Comparison(
                gap=gap,
                p=p,
                same_gradient=same,
                one_seed=any(len(scores.seeds) == 1 and not scores.one_model for scores in (a, b)),
                first=first,
                second=second,
                columns=columns,
                overall=columns == overall,
                seeds=(len(a.seeds), len(b.seeds)),
                sides=sides,
                faults=tuple(fault.text for side in sides for fault in side_faults(side)),
                variance=difference_variance(a, b),
            )


def _is_shared(key: str, a: Variant, b: Variant) -> bool:
    """Whether the key means the same for both. SFT's learning rate, batch size and steps do not compare with RL's."""
    return a.source == b.source or not key.startswith("train.")


def _defines(key: str, a: Variant, b: Variant) -> bool:
    """Whether the key is part of both objectives' definitions, and not an override of either."""
    changed = [x.overridden if usual_parts(x.objective) else x.swept for x in (a, b)]
    return key.startswith("objective.") and not any(key in keys for keys in changed)
