"""The tables behind the findings."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ablate.analysis.inference import collapse
from ablate.analysis.inference.collapse import Collapse, cumulative_tokens
from ablate.analysis.inference.comparisons import Comparison, DifferenceTest, describe, p_text, sign_tests
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.inference.findings import Findings
from ablate.analysis.inference.gains import Gain
from ablate.analysis.selection import Selection
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import Entry, Heading, Sheet, in_percent
from ablate.analysis.words import counted, listed, percent, signed

_PAIR = tuple(map(Heading, ("model", "objective", "against", "benchmark")))
_TEST = Heading.number("p"), Heading.number("p_corrected", "corrected"), Heading("verdict")


def findings_sheets(findings: Findings) -> list[Sheet]:
    sheets = [
        _effects_sheet(findings.factorials),
        _differences_sheet(findings.comparisons),
        _wins_sheet(findings.comparisons),
        _gains_sheet(findings.gains),
        _collapse_sheet(findings.collapses),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def _differences_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings, rows = [*_PAIR, Heading.number("seeds"), Heading.number("difference"), *_TEST], []
    for each in comparisons:
        (ours, theirs), others = each.seeds, listed(each.confounders)
        seeds = Entry(f"{ours} / {theirs}", mark=each.missing, values={"": ours, "_against": theirs})
        values = {"": each.verdict, "_also_differs_in": others}
        verdict = Entry(each.verdict, mark=others and f"also differs in {others}", strong=each.is_real, values=values)
        rows.append([*_pair(each), seeds, Entry.gap(each), *_p_values(each), verdict])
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


def _effects_sheet(factorials: Sequence[Factorial]) -> Sheet:
    headings = [
        *map(Heading, ("model", "kind", "change", "benchmark")),
        Heading.number("seeds"),
        Heading.number("effect"),
        *_TEST,
    ]
    rows = []
    for factorial in factorials:
        for each in factorial.effects:
            kind, verdict = "interaction" if each.is_interaction else "main", Entry(each.verdict, strong=each.is_real)
            names = factorial.model, kind, each.name, describe(factorial.columns).removeprefix("the ")
            rows.append([*map(Entry, names), Entry.number(factorial.seeds), Entry.gap(each), *_p_values(each), verdict])
    notes = [
        "A main effect is what the change does to accuracy, in points, averaged over the other settings. An "
        "interaction is how much the first change's effect grows with the second change. Where one is large, read the "
        "main effects with care.",
        "Intervals are uncorrected, at 95%. Real: p is at most 0.05 after Benjamini and Hochberg's correction, among a "
        "model's main effects or among its interactions.",
    ]
    return Sheet("effects", "Effects of the crossed settings", headings, rows, notes)


def tokens_sheet(study: Study) -> Sheet:
    headings = [
        *map(Heading, ("model", "objective", "benchmark")),
        Heading.number("tokens"),
        Heading.number("accuracy"),
    ]
    rows = []
    for variant in study.variants:
        columns = study.overall_columns(variant)
        cells = [cell for cell in cells_with(variant, columns) if cumulative_tokens(cell).size]
        if cells and (scores := study.scores(variant, columns, [cell.seed for cell in cells])):
            tokens = round(fmean(cumulative_tokens(cell)[-1] for cell in cells))
            names = variant.model, variant.label, describe(columns).removeprefix("the ")
            rows.append([*map(Entry, names), Entry.number(tokens, f"{tokens:,}"), Entry.accuracy(scores, variant)])
    note = "The tokens that a run generated in training, refills included, as a mean over seeds."
    return Sheet("tokens", "Accuracy for the tokens generated", headings, rows, [note])


def _wins_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings, rows = (
        [Heading("objective"), Heading("against"), *map(Heading.number, ("wins", "losses", "ties", "p"))],
        [],
    )
    for each in sign_tests(comparisons):
        counts = map(Entry.number, (each.wins, each.losses, each.ties))
        rows.append([Entry(each.first), Entry(each.second), *counts, Entry.number(each.p, p_text(each.p))])
    note = (
        "Each model and benchmark counts once, by the mean over seeds. p is of the two-sided sign test, uncorrected. "
        "It takes a model's benchmarks as independent, though they share its runs, so it overstates the evidence."
    )
    return Sheet("wins", "Wins, losses and ties", headings, rows, [note])


def _gains_sheet(gains: Sequence[Gain]) -> Sheet:
    names = "gain", "became readable", "became right", "readable before", "readable after"
    headings, rows = [*_PAIR, *(Heading.number(name.replace(" ", "_"), name) for name in names)], []
    for gain in gains:
        changes = [Entry.number(in_percent(each), signed(each)) for each in (gain.readable, gain.right)]
        shares = [Entry.number(in_percent(each), percent(each)) for each in (gain.readable_before, gain.readable_after)]
        rows.append([*_pair(gain.comparison), Entry.gap(gain.comparison), *changes, *shares])
    note = (
        "An answer is readable if the grader finds one in it. Became readable is the net gain on problems where only "
        "one side is readable, and became right that on problems where both are. The two add up to the gain."
    )
    return Sheet("gains", "Where the gain over the untrained model comes from", headings, rows, [note])


def _collapse_sheet(collapses: Sequence[Collapse]) -> Sheet:
    headings = [*map(Heading, ("model", "objective", "metric")), *map(Heading.number, ("seed", "step", "peak", "last"))]
    rows = []
    for each in collapses:
        names = map(Entry, (each.variant.model, each.variant.label, each.metric))
        last = Entry(f"{each.last:.2f}", mark="recovered" if each.recovered else "", values={"": each.last})
        rows.append(
            [
                *names,
                Entry.number(each.cell.seed),
                Entry.number(each.step),
                Entry.number(each.peak, f"{each.peak:.2f}"),
                last,
            ]
        )
    return Sheet("collapse", "Collapses", headings, rows, [collapse.RULE])


def selection_sheet(selections: Sequence[Selection]) -> Sheet:
    headings = [
        Heading("model"),
        Heading("objective"),
        Heading.number("tried"),
        Heading("benchmark"),
        Heading.number("accuracy"),
    ]
    rows = []
    for selection in selections:
        benchmark = Entry(selection.column.name) if selection.column else Entry.empty()
        for variant, scores in selection.candidates.items():
            score = Entry.accuracy(scores, variant) if scores else Entry.empty(mark="not validated")
            won = variant is selection.pick
            label, picked = Entry(variant.label, strong=won), Entry("yes" if won else "no", strong=won)
            rows.append([Entry(variant.model), label, Entry.number(selection.tried), benchmark, score, picked])
    notes = [
        "The highest mean over the seeds that all have wins. Everything else in this report is of the picks alone.",
        "A pick's score here is optimistic, the more so the more were tried. Its test scores are not.",
    ]
    return Sheet("selection", "Settings picked on validation", [*headings, Heading("picked")], rows, notes)


def _pair(comparison: Comparison) -> list[Entry]:
    first, second, benchmark = comparison.first, comparison.second, describe(comparison.columns).removeprefix("the ")
    return [Entry(first.model), Entry(first.label), Entry(second.label), Entry(benchmark)]


def _p_values(test: DifferenceTest) -> list[Entry]:
    return [Entry.empty() if test.same_gradient else Entry.number(p, p_text(p)) for p in (test.p, test.p_corrected)]
