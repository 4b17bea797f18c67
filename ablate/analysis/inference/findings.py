"""Draw the conclusions from a study, and put them into sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ablate.analysis.inference.claims import ClaimResult, judge
from ablate.analysis.inference.comparisons import Comparison, DifferenceTest, describe
from ablate.analysis.inference.confounds import but
from ablate.analysis.inference.effects import Factorial, factorials
from ablate.analysis.inference.gains import Gain, gains
from ablate.analysis.inference.noise import NoiseFloor, noise_floors, noise_sentences
from ablate.analysis.inference.placebos import PlaceboGain, placebo_gains, placebo_sentences
from ablate.analysis.inference.verdict import collapse_clause
from ablate.analysis.reading.outcomes import Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import counted, listed, points, signed

MAX_VARIANTS = 16  # the most that the sentences name one by one


@dataclass(frozen=True)
class Findings:
    """The statistical results of a study, with a summary in sentences for each model."""

    comparisons: list[Comparison]
    gains: list[Gain]
    collapses: dict[Variant, Side]  # of the variants that have any
    claims: list[ClaimResult]
    sentences: dict[str, list[str]]  # by model
    factorials: list[Factorial]
    warnings: list[str]
    placebos: list[PlaceboGain]


def make_findings(study: Study, comparisons: list[Comparison]) -> Findings:
    collapsed = {variant: side for variant in study.variants if (side := study.collapses(variant)).collapses}
    gained, placebos = gains(study, comparisons), placebo_gains(comparisons)
    crossed, warnings = factorials(study)
    sentences = {}
    for model in study.models:
        own = [each for each in crossed if each.model == model]
        many = {variant for each in own if len(each.variants) > MAX_VARIANTS for variant in each.variants}
        described = [variant for variant in study.of_model(model) if variant not in many]
        pairs = [each for each in comparisons if each.overall and (each.first in described or each.second in described)]
        runs = sum(len(side.collapses) for variant, side in collapsed.items() if variant in many)
        tests = [each for each in comparisons if each.overall and each.first.model == model]
        has_diverged = any(cell.diverged for variant in described for cell in variant.cells)
        is_compared = bool(described) and bool(pairs or not has_diverged)  # a divergence leaves no score to compare
        sentences[model] = [
            *_faults(tests),
            *(f"{collapse_clause(side)}." for variant, side in collapsed.items() if variant in described),
            *(sentence for each in own for sentence in _effects(each)),
            *([f"In that grid, {counted(runs, 'run')} collapsed. The tables list its pairs."] if many else []),
            *(_differences(pairs, list(noise_floors(study, described))) if is_compared else ()),
            *placebo_sentences([each for each in placebos if each.over_placebo.first in described]),
            *_readability([each for each in gained if each.comparison.first in described]),
            *noise_sentences(study, described),
        ]
    claims = judge(study, comparisons)
    return Findings(comparisons, gained, collapsed, claims, sentences, crossed, warnings, placebos)


def _faults(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if faults := list(dict.fromkeys(fault for each in comparisons for fault in each.faults)):
        named = (
            faults if len(faults) <= MAX_VARIANTS else [*faults[:2], f"there are {len(faults) - 2} more such faults"]
        )
        count = sum(bool(each.faults) for each in comparisons)
        which = "the one comparison" if len(comparisons) == 1 else f"{count} of the {len(comparisons)} comparisons"
        yield f"There is no verdict on {which}, because {listed(named)}."


def _effects(factorial: Factorial) -> Iterator[str]:
    if factorial.seeds == 1:
        yield "With one seed, no effect of a setting can be shown to be real."
        return
    tested = [each for each in factorial.effects if each.is_tested]
    for is_interaction, noun in ((False, "main effect"), (True, "interaction")):
        if family := [each for each in tested if each.is_interaction == is_interaction]:
            yield f"On {describe(factorial.columns)}, {_how_many_are_real(family, noun)}."
        real = sorted((each for each in family if each.is_real), key=lambda each: -abs(each.gap.value))
        yield from (f"The {noun} of {each.name} is {points(each.gap)}{but(each.confounds)}." for each in real)


def _how_many_are_real(tests: Sequence[DifferenceTest], noun: str) -> str:
    real, meaning = sum(each.is_real for each in tests), "real (significant across seeds and problems)"
    if len(tests) == 1:
        return f"the one {noun} is {'' if real else 'not shown to be '}{meaning}"
    return f"{real or 'none'} of {len(tests)} {noun}s {'is' if real < 2 else 'are'} shown to be {meaning}"


def _differences(comparisons: Sequence[Comparison], floors: Sequence[NoiseFloor]) -> Iterator[str]:
    if not comparisons:
        yield "There is nothing to compare yet: that takes two objectives or settings with a benchmark in common."
        return
    tested = [each for each in comparisons if each.is_tested and not each.judgement.is_collapse]
    significant = [each for each in tested if each.is_significant]
    leads = [each.seen_from(each.first if each.gap.value > 0 else each.second) for each in significant]
    if benchmarks := {describe(each.columns) for each in tested}:
        where = benchmarks.pop() if len(benchmarks) == 1 else "the benchmarks that each pair shares"
        unit = " Differences are in percentage points of accuracy." if leads else ""
        yield f"On {where}, {_how_many_are_real(tested, 'difference')}.{unit}"
    if any(each.one_seed for each in tested):
        yield "With one seed, training variance is unknown: a lead may be the luck of one run."
    beaten: dict[tuple[Variant, bool], list[Comparison]] = defaultdict(list)
    qualified = []  # each of these needs a sentence of its own
    for each in sorted(leads, key=lambda each: (not each.is_real, -each.gap.value)):
        if each.judgement.caveats:
            qualified.append(each)
        else:
            beaten[each.first, each.is_real].append(each)
    for (winner, is_real), wins in list(beaten.items())[:MAX_VARIANTS]:
        named = [f"{each.second.label} ({signed(each.gap.value)}{_caveats(each, floors)})" for each in wins]
        losers = listed(named if len(named) <= MAX_VARIANTS else [*named[:2], f"{len(named) - 2} more"])
        yield f"{winner.label} beats {losers}." if is_real else f"In these runs, {winner.label} leads {losers}."
    if len(beaten) > MAX_VARIANTS:
        yield f"The table of differences has {len(beaten) - MAX_VARIANTS} more winners, with smaller leads."
    qualified += [each for each in tested if not each.is_significant and _could_change(each)]
    for each in qualified[:MAX_VARIANTS]:
        yield f"{each.judgement.sentence.removesuffix('.')}{_caveats(each, floors)}."
    if len(qualified) > MAX_VARIANTS:
        yield f"The table of differences has {len(qualified) - MAX_VARIANTS} more verdicts with such a caveat."


def _could_change(comparison: Comparison) -> bool:
    """Return whether cut-off answers may hide a difference that is not shown."""
    return any(confound.kind == "cut-off" for confound in comparison.judgement.confounds)


def _caveats(comparison: Comparison, floors: Sequence[NoiseFloor]) -> str:
    is_small = any(each.columns == comparison.columns and comparison.gap.value <= each.size for each in floors)
    noise = ", which is within the noise floor" if is_small else ""
    other = (
        f", {'and' if comparison.judgement.confounds else 'but'} they also differ in {listed(comparison.confounders)}"
        if comparison.confounders
        else ""
    )
    return noise + other + (f", using {comparison.missing}" if comparison.missing else "")


def _readability(found: Sequence[Gain]) -> Iterator[str]:
    for gain in found:
        gap = gain.comparison.gap.value
        if gain.comparison.overall and gain.comparison.is_significant and gain.readable > gap / 2 > 0:
            yield (
                f"Most of the gain of {gain.comparison.first.label} ({signed(gain.readable)} of {signed(gap)} points) "
                "is on problems where the grader could not extract an answer before training."
            )
