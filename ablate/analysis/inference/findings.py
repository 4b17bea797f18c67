"""All that is concluded from a study, and the sentences that say it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ablate.analysis.inference.claims import ClaimResult, judge
from ablate.analysis.inference.collapse import Collapse, collapses
from ablate.analysis.inference.comparisons import Comparison, compare, describe
from ablate.analysis.inference.effects import Factorial, factorials
from ablate.analysis.inference.gains import Gain, gains
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import counted, listed, points, signed

MAX_VARIANTS = 16  # that are told one by one


@dataclass(frozen=True)
class Findings:
    comparisons: list[Comparison]
    gains: list[Gain]
    collapses: list[Collapse]
    claims: list[ClaimResult]
    sentences: dict[str, list[str]]  # by model
    factorials: list[Factorial]
    warnings: list[str]


def make_findings(study: Study) -> Findings:
    comparisons, collapsed = compare(study), collapses(study.variants)
    gained = gains(study, comparisons)
    crossed, warnings = factorials(study)
    sentences = {}
    for model in study.models:
        own = [each for each in crossed if each.model == model]
        many = {variant for each in own if len(each.variants) > MAX_VARIANTS for variant in each.variants}
        described = [variant for variant in study.of_model(model) if variant not in many]
        pairs = [each for each in comparisons if each.overall and (each.first in described or each.second in described)]
        runs = {each.cell for each in collapsed if each.variant in many}
        sentences[model] = [
            *(sentence for each in own for sentence in _effects(each)),
            *([f"{counted(len(runs), 'run')} of that grid collapsed. The tables have its pairs."] if many else []),
            *(_differences(pairs) if described else ()),
            *_readability([each for each in gained if each.comparison.first in described]),
            *_collapses([each for each in collapsed if each.variant in described]),
            *study.twins(described),
        ]
    return Findings(comparisons, gained, collapsed, judge(study, comparisons, collapsed), sentences, crossed, warnings)


def _effects(factorial: Factorial) -> Iterator[str]:
    if factorial.seeds == 1:
        yield "With one seed, no effect of a setting is shown to be real."
        return
    for is_interaction, noun in ((False, "main effect"), (True, "interaction")):
        family = [
            each for each in factorial.effects if each.is_interaction == is_interaction and not each.same_gradient
        ]
        real = sorted((each for each in family if each.is_real), key=lambda each: -abs(each.gap.value))
        if family:
            share = f"{len(real) or 'none'} of {counted(len(family), noun)} {'is' if len(real) < 2 else 'are'}"
            yield f"On {describe(factorial.columns)}, {share} shown to be real."
        yield from (f"{each.name} gives {points(each.gap)}." for each in real)


def _differences(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if not comparisons:
        yield "There is nothing to compare yet: that takes two objectives or settings with a benchmark in common."
        return
    tested = [each for each in comparisons if not each.same_gradient]
    clear = [
        each.seen_from(each.first if each.gap.value > 0 else each.second) for each in tested if each.is_significant
    ]
    scopes = {describe(each.columns) for each in tested}
    if tested:
        where = f"On {describe(tested[0].columns)}" if len(scopes) == 1 else "On the benchmarks that each pair shares"
        real, single = sum(each.is_real for each in tested), any(each.one_seed for each in tested)
        unit = " Gaps are in points of accuracy." if clear else ""
        if len(tested) == 1:
            yield f"{where}, the difference is {'real' if real else 'not shown to be real'}.{unit}"
        else:
            verb = "is" if real < 2 else "are"
            yield f"{where}, {real or 'none'} of {len(tested)} differences {verb} shown to be real.{unit}"
        if single:
            yield "With one seed, training variance is unknown: a lead may be the luck of one run."
    beaten: dict[tuple[Variant, bool], list[Comparison]] = defaultdict(list)
    for each in sorted(clear, key=lambda each: (not each.is_real, -each.gap.value)):
        beaten[each.first, each.is_real].append(each)
    for (winner, is_real), wins in list(beaten.items())[:MAX_VARIANTS]:
        named = [f"{each.second.label} ({signed(each.gap.value)}{_caveats(each)})" for each in wins]
        losers = listed(named if len(named) <= MAX_VARIANTS else [*named[:2], f"{len(named) - 2} more"])
        yield f"{winner.label} beats {losers}." if is_real else f"In these runs, {winner.label} leads {losers}."
    if len(beaten) > MAX_VARIANTS:
        yield f"The table of differences has {len(beaten) - MAX_VARIANTS} more that win by less."


def _caveats(comparison: Comparison) -> str:
    other = f", with another {listed(comparison.confounders)}" if comparison.confounders else ""
    return other + (f", from {comparison.missing}" if comparison.missing else "")


def _readability(found: Sequence[Gain]) -> Iterator[str]:
    for gain in found:
        gap = gain.comparison.gap.value
        if gain.comparison.overall and gain.comparison.is_significant and gain.readable > gap / 2 > 0:
            yield (
                f"Most of the gain of {gain.comparison.first.label} ({signed(gain.readable)} of {signed(gap)} points) "
                "is on problems where the grader found no answer before training."
            )


def _collapses(found: Sequence[Collapse]) -> Iterator[str]:
    for (variant, metric), group in groupby(found, lambda each: (each.variant, each.metric)):
        runs = list(group)
        steps = listed([f"{each.step}{' (it recovers)' if each.recovered else ''}" for each in runs])
        yield (
            f"The {metric} of {variant.label} collapses in {len(runs)} of {counted(len(variant.cells), 'run')}, "
            f"at {'step' if len(runs) == 1 else 'steps'} {steps}."
        )
