"""The tables behind the findings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ablate.analysis.inference import collapse
from ablate.analysis.inference.collapse import Collapse, tokens_so_far
from ablate.analysis.inference.comparisons import Comparison, p_text, scope, tallies
from ablate.analysis.inference.effects import Crossing
from ablate.analysis.inference.gains import Gain
from ablate.analysis.inference.intervals import accuracy
from ablate.analysis.selection import Choice
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import (
    Entry,
    Heading,
    Sheet,
    accuracy_entry,
    change,
    figure,
    gap_entry,
    nothing,
    number,
    share,
)
from ablate.analysis.words import counted, listed


def differences_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "against", "benchmark")), figure("seeds"), figure("difference")]
    headings += [figure("p"), figure("p_corrected", "corrected"), Heading("verdict")]
    rows = [
        [
            *map(Entry, (each.first.model, each.first.label, each.second.label)),
            _benchmark(each),
            _seeds(each),
            gap_entry(each.gap, each.is_real),
            *(nothing() if each.same_gradient else number(p, p_text(p)) for p in (each.p, each.q)),
            _verdict(each),
        ]
        for each in comparisons
    ]
    tested = Counter(each.overall for each in comparisons if not each.same_gradient)
    apart = f", and apart from them for {tested[False]} on single benchmarks" if tested[False] else ""
    notes = [
        "Points of accuracy on the same problems, with an uncorrected 95% interval that allows for seeds and problems.",
        "Real: p is at most 0.05 after Benjamini and Hochberg's correction for "
        f"{counted(tested[True], 'overall comparison')}{apart}. So at most 5% of all those called real are expected to "
        "be false. Not shown does not mean equal: see the interval.",
    ]
    if any(each.one_seed for each in comparisons):
        notes.append(
            "These runs only: beyond the noise of the problems, but with one seed training variance is unknown."
        )
    return Sheet("differences", "Paired differences", headings, rows, notes)


def effects_sheet(crossings: Sequence[Crossing]) -> Sheet:
    headings = [*map(Heading, ("model", "kind", "change", "benchmark")), figure("seeds"), figure("effect")]
    headings += [figure("p"), figure("p_corrected", "corrected"), Heading("verdict")]
    rows = [
        [
            *map(Entry, (crossing.model, "interaction" if each.is_interaction else "main", each.name)),
            Entry(scope(crossing.columns).removeprefix("the ")),
            number(crossing.seeds),
            gap_entry(each.size, each.is_real),
            *(nothing() if each.same_gradient else number(p, p_text(p)) for p in (each.p, each.q)),
            Entry(each.verdict, strong=each.is_real),
        ]
        for crossing in crossings
        for each in crossing.effects
    ]
    notes = [
        "A main effect is what the change does to accuracy, in points, averaged over the other settings. An "
        "interaction is how much the first change's effect grows with the second change. Where one is large, read the "
        "main effects with care.",
        "Intervals are uncorrected, at 95%. Real: p is at most 0.05 after Benjamini and Hochberg's correction, among a "
        "model's main effects or among its interactions.",
    ]
    return Sheet("effects", "Effects of the crossed settings", headings, rows, notes)


def tokens_sheet(study: Study) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "benchmark")), figure("tokens"), figure("accuracy")]
    rows = []
    for variant in study.variants:
        columns = study.deciding_columns(variant)
        cells = [cell for cell in cells_with(variant, columns) if tokens_so_far(cell).size]
        if cells and (sample := study.sample(replace(variant, cells=tuple(cells)), columns)):
            tokens = round(fmean(tokens_so_far(cell)[-1] for cell in cells))
            names = variant.model, variant.label, scope(columns).removeprefix("the ")
            score = accuracy_entry(accuracy(sample), len(cells), len(variant.cells))
            rows.append([*map(Entry, names), number(tokens, f"{tokens:,}"), score])
    note = "The tokens that a run generated in training, refills included, as a mean over seeds."
    return Sheet("tokens", "Accuracy for the tokens generated", headings, rows, [note])


def wins_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings = [Heading("objective"), Heading("against"), *map(figure, ("wins", "losses", "ties", "p"))]
    rows = [
        [
            Entry(each.first),
            Entry(each.second),
            *map(number, (each.wins, each.losses, each.ties)),
            number(each.p, p_text(each.p)),
        ]
        for each in tallies(comparisons)
    ]
    note = (
        "Each model and benchmark counts once, by the mean over seeds. p is of the two-sided sign test, uncorrected. "
        "It takes a model's benchmarks as independent, though they share its runs, so it overstates the evidence."
    )
    return Sheet("wins", "Wins, losses and ties", headings, rows, [note])


def gains_sheet(gains: Sequence[Gain]) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "against", "benchmark")), figure("gain")]
    headings += [
        figure(name.replace(" ", "_"), name)
        for name in ("became readable", "became right", "readable before", "readable after")
    ]
    rows = [
        [
            *map(Entry, (each.comparison.first.model, each.comparison.first.label, each.comparison.second.label)),
            _benchmark(each.comparison),
            gap_entry(each.comparison.gap, each.comparison.is_real),
            *(change(each.readable), change(each.right), share(each.readable_before), share(each.readable_after)),
        ]
        for each in gains
    ]
    note = (
        "An answer is readable if the grader finds one in it. Became readable is the net gain on problems where only "
        "one side is readable, and became right that on problems where both are. The two add up to the gain."
    )
    return Sheet("gains", "Where the gain over the untrained model comes from", headings, rows, [note])


def collapse_sheet(collapses: Sequence[Collapse]) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "metric")), *map(figure, ("seed", "step", "peak", "last"))]
    rows = [
        [
            *map(Entry, (each.variant.model, each.variant.label, each.metric)),
            *(number(each.cell.seed), number(each.step), number(each.peak, f"{each.peak:.2f}")),
            Entry(f"{each.last:.2f}", mark="recovered" if each.recovered else "", values={"": each.last}),
        ]
        for each in collapses
    ]
    return Sheet("collapse", "Collapses", headings, rows, [collapse.RULE])


def selection_sheet(choices: Sequence[Choice]) -> Sheet:
    headings = [Heading("model"), Heading("objective"), figure("tried"), Heading("benchmark"), figure("accuracy")]
    rows = [
        [
            *(
                Entry(variant.model),
                Entry(variant.label, strong=variant is choice.pick),
                number(choice.tried),
            ),
            Entry(choice.column.name) if choice.column else nothing(),
            accuracy_entry(accuracy(sample), len(sample.seeds), len(variant.cells))
            if sample
            else nothing(mark="not validated"),
            Entry("yes" if variant is choice.pick else "no", strong=variant is choice.pick),
        ]
        for choice in choices
        for variant, sample in choice.candidates.items()
    ]
    notes = [
        "The highest mean over the seeds that all have wins. Everything else in this report is of the picks alone.",
        "A pick's score here is optimistic, the more so the more were tried. Its test scores are not.",
    ]
    return Sheet("selection", "Settings picked on validation", [*headings, Heading("picked")], rows, notes)


def _benchmark(comparison: Comparison) -> Entry:
    return Entry(comparison.scope.removeprefix("the "))


def _seeds(comparison: Comparison) -> Entry:
    ours, theirs = comparison.seeds
    return Entry(f"{ours} / {theirs}", mark=comparison.missing, values={"": ours, "_against": theirs})


def _verdict(comparison: Comparison) -> Entry:
    others = listed(comparison.confounders)
    values = {"": comparison.verdict, "_also_differs_in": others}
    return Entry(
        comparison.verdict, mark=others and f"also differs in {others}", strong=comparison.is_real, values=values
    )
