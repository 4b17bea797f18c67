"""The tables behind the findings."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ablate.analysis.inference import collapse
from ablate.analysis.inference.collapse import Collapse, tokens_so_far
from ablate.analysis.inference.comparisons import Comparison, DifferenceTest, p_text, scope, tallies
from ablate.analysis.inference.effects import Crossing
from ablate.analysis.inference.findings import Findings
from ablate.analysis.inference.gains import Gain
from ablate.analysis.selection import Choice
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import (
    Entry,
    Heading,
    Sheet,
    accuracy_entry,
    figure,
    gap_entry,
    in_percent,
    nothing,
    number,
)
from ablate.analysis.words import counted, listed, percent, signed

_PAIR = tuple(map(Heading, ("model", "objective", "against", "benchmark")))
_TEST = figure("p"), figure("p_corrected", "corrected"), Heading("verdict")


def findings_sheets(findings: Findings) -> list[Sheet]:
    sheets = [
        _effects_sheet(findings.crossings),
        _differences_sheet(findings.comparisons),
        _wins_sheet(findings.comparisons),
        _gains_sheet(findings.gains),
        _collapse_sheet(findings.collapses),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def _differences_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings, rows = [*_PAIR, figure("seeds"), figure("difference"), *_TEST], []
    for each in comparisons:
        (ours, theirs), others = each.seeds, listed(each.confounders)
        seeds = Entry(f"{ours} / {theirs}", mark=each.missing, values={"": ours, "_against": theirs})
        values = {"": each.verdict, "_also_differs_in": others}
        verdict = Entry(each.verdict, mark=others and f"also differs in {others}", strong=each.is_real, values=values)
        rows.append([*_pair(each), seeds, gap_entry(each), *_p_values(each), verdict])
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


def _effects_sheet(crossings: Sequence[Crossing]) -> Sheet:
    headings = [*map(Heading, ("model", "kind", "change", "benchmark")), figure("seeds"), figure("effect"), *_TEST]
    rows = []
    for crossing in crossings:
        for each in crossing.effects:
            kind, verdict = "interaction" if each.is_interaction else "main", Entry(each.verdict, strong=each.is_real)
            names = crossing.model, kind, each.name, scope(crossing.columns).removeprefix("the ")
            rows.append([*map(Entry, names), number(crossing.seeds), gap_entry(each), *_p_values(each), verdict])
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
        if cells and (sample := study.sample(variant, columns, [cell.seed for cell in cells])):
            tokens = round(fmean(tokens_so_far(cell)[-1] for cell in cells))
            names = variant.model, variant.label, scope(columns).removeprefix("the ")
            rows.append([*map(Entry, names), number(tokens, f"{tokens:,}"), accuracy_entry(sample, variant)])
    note = "The tokens that a run generated in training, refills included, as a mean over seeds."
    return Sheet("tokens", "Accuracy for the tokens generated", headings, rows, [note])


def _wins_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings, rows = [Heading("objective"), Heading("against"), *map(figure, ("wins", "losses", "ties", "p"))], []
    for each in tallies(comparisons):
        counts = map(number, (each.wins, each.losses, each.ties))
        rows.append([Entry(each.first), Entry(each.second), *counts, number(each.p, p_text(each.p))])
    note = (
        "Each model and benchmark counts once, by the mean over seeds. p is of the two-sided sign test, uncorrected. "
        "It takes a model's benchmarks as independent, though they share its runs, so it overstates the evidence."
    )
    return Sheet("wins", "Wins, losses and ties", headings, rows, [note])


def _gains_sheet(gains: Sequence[Gain]) -> Sheet:
    names = "gain", "became readable", "became right", "readable before", "readable after"
    headings, rows = [*_PAIR, *(figure(name.replace(" ", "_"), name) for name in names)], []
    for gain in gains:
        changes = [number(in_percent(each), signed(each)) for each in (gain.readable, gain.right)]
        shares = [number(in_percent(each), percent(each)) for each in (gain.readable_before, gain.readable_after)]
        rows.append([*_pair(gain.comparison), gap_entry(gain.comparison), *changes, *shares])
    note = (
        "An answer is readable if the grader finds one in it. Became readable is the net gain on problems where only "
        "one side is readable, and became right that on problems where both are. The two add up to the gain."
    )
    return Sheet("gains", "Where the gain over the untrained model comes from", headings, rows, [note])


def _collapse_sheet(collapses: Sequence[Collapse]) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "metric")), *map(figure, ("seed", "step", "peak", "last"))]
    rows = []
    for each in collapses:
        names = map(Entry, (each.variant.model, each.variant.label, each.metric))
        last = Entry(f"{each.last:.2f}", mark="recovered" if each.recovered else "", values={"": each.last})
        rows.append([*names, number(each.cell.seed), number(each.step), number(each.peak, f"{each.peak:.2f}"), last])
    return Sheet("collapse", "Collapses", headings, rows, [collapse.RULE])


def selection_sheet(choices: Sequence[Choice]) -> Sheet:
    headings = [Heading("model"), Heading("objective"), figure("tried"), Heading("benchmark"), figure("accuracy")]
    rows = []
    for choice in choices:
        benchmark = Entry(choice.column.name) if choice.column else nothing()
        for variant, sample in choice.candidates.items():
            score = accuracy_entry(sample, variant) if sample else nothing(mark="not validated")
            won = variant is choice.pick
            label, picked = Entry(variant.label, strong=won), Entry("yes" if won else "no", strong=won)
            rows.append([Entry(variant.model), label, number(choice.tried), benchmark, score, picked])
    notes = [
        "The highest mean over the seeds that all have wins. Everything else in this report is of the picks alone.",
        "A pick's score here is optimistic, the more so the more were tried. Its test scores are not.",
    ]
    return Sheet("selection", "Settings picked on validation", [*headings, Heading("picked")], rows, notes)


def _pair(comparison: Comparison) -> list[Entry]:
    first, second, benchmark = comparison.first, comparison.second, scope(comparison.columns).removeprefix("the ")
    return [Entry(first.model), Entry(first.label), Entry(second.label), Entry(benchmark)]


def _p_values(test: DifferenceTest) -> list[Entry]:
    return [nothing() if test.same_gradient else number(p, p_text(p)) for p in (test.p, test.q)]
