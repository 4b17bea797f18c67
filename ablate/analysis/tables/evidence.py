"""The tables behind the findings: effects, differences, sign tests, gains, collapses, tokens and selection."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ablate.analysis.inference import changes
from ablate.analysis.inference.comparisons import Comparison, DifferenceTest, describe, p_text, sign_tests
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.inference.findings import Findings
from ablate.analysis.inference.gains import Gain
from ablate.analysis.inference.placebos import PlaceboGain
from ablate.analysis.inference.training_curves import cumulative_tokens
from ablate.analysis.reading.outcomes import Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.selection import Selection
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import Entry, Heading, Sheet, in_percent
from ablate.analysis.words import counted, listed, percent, signed
from ablate.store import collapse

_PAIR = "model", "objective", "against", "benchmark"
_TEST = "p", "p_corrected", "verdict"
_TEXT_COLUMNS = {*_PAIR, "kind", "change", "outcome", "first_sign", "verdict", "picked", "placebo"}


def findings_sheets(findings: Findings) -> list[Sheet]:
    sheets = [
        _placebo_sheet(findings.placebos),
        _effects_sheet(findings.factorials),
        _differences_sheet(findings.comparisons),
        _wins_sheet(findings.comparisons),
        _gains_sheet(findings.gains),
        _collapse_sheet(findings.collapses),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def _difference_row(each: Comparison) -> list[Entry]:
    (ours, theirs), others = each.seeds, listed(each.confounders)
    seeds = Entry(f"{ours} / {theirs}", mark=each.missing, values={"": ours, "_against": theirs})
    values = {"": each.verdict, "_also_differs_in": others, "_health": "; ".join(each.faults)}
    values["_sentence"] = each.judgement.sentence
    mark = "; ".join([*_caveats(each), *([f"also differs in {others}"] if others else [])])
    verdict = Entry(each.verdict, mark=mark, strong=each.is_real, values=values)
    k = [Entry.number(each.k)] if each.k > 1 else []
    return [*_pair(each), *k, seeds, Entry.gap(each), *_p_values(each), verdict]


def _caveats(test: Comparison) -> list[str]:
    """Return what qualifies a verdict, for a table: its faults, both sides' collapses and its confounds."""
    collapses = [f"{side.name}: {side.collapse_mark}" for side in test.sides if side.collapses]
    return [*test.faults, *collapses, *(confound.text for confound in test.judgement.confounds)]


def _both_ways(comparisons: Sequence[Comparison]) -> tuple[list[list[Entry]], list[list[Entry]]]:
    return list(map(_difference_row, comparisons)), [_difference_row(x.seen_from(x.second)) for x in comparisons]


def pass_at_k_tests_sheet(tests: Sequence[Comparison]) -> Sheet:
    (rows, mirrored), headings = _both_ways(tests), _headings(*_PAIR, "k", "seeds", "difference", *_TEST)
    note = (
        "Differences are in percentage points, with an uncorrected 95% confidence interval over seeds and problems. "
        "The Benjamini-Hochberg correction covers all tests of this kind. For k = 1, see the paired differences."
    )
    return Sheet("pass_at_k_differences", "Paired differences in pass@k", headings, rows, [note], mirrored)


def _differences_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    (rows, mirrored), headings = _both_ways(comparisons), _headings(*_PAIR, "seeds", "difference", *_TEST)
    tested = {each.overall: each.family for each in comparisons if each.is_tested}
    apart = f", and separately over the {tested[False]} on single benchmarks" if False in tested else ""
    notes = [
        "Differences are in percentage points, with an uncorrected 95% confidence interval over seeds and problems.",
        "'Real' means that p is at most 0.05 after the Benjamini-Hochberg correction over "
        f"{counted(tested.get(True, 0), 'overall comparison')}{apart}. That holds the expected share of false "
        "discoveries to 5%. 'Not shown' does not mean equal: see the interval.",
    ]
    if any(each.faults for each in comparisons):
        notes.insert(
            0, "'No verdict' means that a cell is unhealthy, so the difference says nothing about its objective."
        )
    if any(side.collapses for each in comparisons for side in each.sides):
        notes.append(
            "'Collapse' means that most runs of a side collapsed. Where fewer did, the difference leaves them out."
        )
    if any(each.one_seed for each in comparisons):
        notes.append("'These runs only' means significant over problems, but with one seed, so it may not replicate.")
    return Sheet("differences", "Paired differences", headings, rows, notes, mirrored)


def _placebo_sheet(gains: Sequence[PlaceboGain]) -> Sheet:
    headings, rows = _headings("model", "objective", "placebo", "benchmark", "over_base", "over_placebo", "verdict"), []
    for gain in gains:
        test, base = gain.over_placebo, Entry.gap(gain.over_base) if gain.over_base else Entry.empty()
        (model, objective, _, benchmark), placebo = _pair(test), Entry(str(test.second.placebo))
        verdict = Entry(test.verdict, mark="; ".join(_caveats(test)), strong=test.is_real)
        rows.append([model, objective, placebo, benchmark, base, Entry.gap(test), verdict])
    note = (
        "Gains are in percentage points, with uncorrected 95% confidence intervals. The gain over the placebo is the "
        "part that needs the true reward, and the rest comes from training with any such signal. The verdict is on "
        "the gain over the placebo, after the same correction as in the table of differences."
    )
    return Sheet("placebos", "Gains over the untrained model and over a placebo reward", headings, rows, [note])


def _effects_sheet(factorials: Sequence[Factorial]) -> Sheet:
    headings, rows = _headings("model", "kind", "change", "benchmark", "seeds", "effect", *_TEST), []
    for factorial in factorials:
        for each in factorial.effects:
            kind = "interaction" if each.is_interaction else "main"
            mark = "; ".join([*each.faults[:2], *(confound.text for confound in each.confounds)])
            verdict = Entry(each.verdict, mark=mark, strong=each.is_real)
            names = factorial.model, kind, each.name, describe(factorial.columns).removeprefix("the ")
            rows.append([*map(Entry, names), Entry.number(factorial.seeds), Entry.gap(each), *_p_values(each), verdict])
    notes = [
        "A main effect is the change in accuracy, in percentage points, averaged over the other settings. An "
        "interaction is how much the second change adds to the effect of the first. Where an interaction is large, "
        "its two main effects can mislead.",
        "Intervals are uncorrected 95% confidence intervals. 'Real' means that p is at most 0.05 after the "
        "Benjamini-Hochberg correction over a model's main effects, or over its interactions.",
    ]
    return Sheet("effects", "Effects of the crossed settings", headings, rows, notes)


def changes_sheet(sentences: Mapping[Variant, str]) -> Sheet:
    headings = [Heading("model"), Heading("objective"), Heading("changes", "what changed", kind="prose")]
    rows = [[Entry(variant.model), Entry(variant.label), Entry(text)] for variant, text in sentences.items()]
    return Sheet("changes", "What training changed", headings, rows, [changes.RULE])


def tokens_sheet(study: Study) -> Sheet:
    has_second_model, rows = any(cell.second_model_tokens for own in study.variants for cell in own.cells), []
    counts = ["tokens", "second_model_tokens"] if has_second_model else ["tokens"]
    headings = _headings("model", "objective", "benchmark", *counts, "accuracy")
    for variant in study.variants:
        columns = study.overall_columns(variant)
        cells = [cell for cell in cells_with(variant, columns) if cumulative_tokens(cell).size]
        if cells and (scores := study.scores(variant, columns, [cell.seed for cell in cells])):
            tokens = [round(fmean(cumulative_tokens(cell)[-1] for cell in cells))]
            tokens += [round(fmean(cell.second_model_tokens for cell in cells))] if has_second_model else []
            names = variant.model, variant.label, describe(columns).removeprefix("the ")
            accuracy = Entry.of_variant(variant, scores, study.marks(variant, columns, scores.seeds))
            rows.append([*map(Entry, names), *(Entry.number(count, f"{count:,}") for count in tokens), accuracy])
    note = "Tokens generated in training, including the extra rollouts of dynamic sampling, averaged over seeds."
    if has_second_model:
        note += " A teacher or a critic counts them once for each pass, and a critic's later passes also go backward."
    return Sheet("tokens", "Accuracy and tokens generated", headings, rows, [note])


def _wins_sheet(comparisons: Sequence[Comparison]) -> Sheet:
    headings, rows = _headings("objective", "against", "wins", "losses", "ties", "p"), []
    for each in sign_tests(comparisons):
        counts = map(Entry.number, (each.wins, each.losses, each.ties))
        rows.append([Entry(each.first), Entry(each.second), *counts, Entry.number(each.p, p_text(each.p))])
    mirrored = [[second, first, losses, wins, *rest] for first, second, wins, losses, *rest in rows]
    note = (
        "Each model and benchmark counts once, by its mean over seeds. p is from an uncorrected two-sided sign test. "
        "The test treats a model's benchmarks as independent although they share its runs, so it overstates evidence."
    )
    return Sheet("wins", "Wins, losses and ties", headings, rows, [note], mirrored)


def _gains_sheet(gains: Sequence[Gain]) -> Sheet:
    names = "gain", "became_readable", "became_right", "readable_before", "readable_after"
    headings, rows = _headings(*_PAIR, *names), []
    for gain in gains:
        changes = [Entry.number(in_percent(each), signed(each)) for each in (gain.readable, gain.right)]
        shares = [Entry.number(in_percent(each), percent(each)) for each in (gain.readable_before, gain.readable_after)]
        rows.append([*_pair(gain.comparison), Entry.gap(gain.comparison), *changes, *shares])
    note = (
        "An answer is readable if the grader can extract a final answer from it. The gain is the sum of 'became "
        "readable' (where only one of the two models' answers is readable) and 'became right' (where both are)."
    )
    return Sheet("gains", "Where the gain over the untrained model comes from", headings, rows, [note])


def _collapse_sheet(collapses: Mapping[Variant, Side]) -> Sheet:
    headings, rows = _headings("model", "objective", "seed", "outcome", "onset", "first_sign"), []
    for variant, side in collapses.items():
        for run in side.runs:
            if found := run.collapse:
                outcome = Entry("diverged" if found.diverged else "collapsed")
                sign = Entry(found.first_sign) if found.first_sign else Entry.empty()
                names = Entry(variant.model), Entry(variant.label)
                rows.append([*names, Entry.number(run.seed), outcome, Entry.number(found.onset), sign])
    return Sheet("collapse", "Collapses", headings, rows, [collapse.RULE])


def selection_sheet(study: Study, selections: Sequence[Selection]) -> Sheet:
    headings, rows = _headings("model", "objective", "tried", "benchmark", "accuracy", "picked"), []
    for selection in selections:
        benchmark = Entry(describe([selection.column])) if selection.column else Entry.empty()
        for variant, scores in selection.candidates.items():
            score = Entry.empty(mark=study.collapses(variant).collapse_mark or "not validated")
            if scores and selection.column:
                score = Entry.of_variant(variant, scores, study.marks(variant, [selection.column], scores.seeds))
            won = variant is selection.pick
            label, picked = Entry(variant.label, strong=won), Entry("yes" if won else "no", strong=won)
            rows.append([Entry(variant.model), label, Entry.number(selection.tried), benchmark, score, picked])
    notes = [
        "The best mean over the seeds that all candidates share wins. The rest of the report covers only the winners.",
        "A winner's validation score is optimistic, and more so with more candidates. Its test scores are unbiased.",
    ]
    return Sheet("selection", "Settings picked on validation", headings, rows, notes)


def _headings(*names: str) -> list[Heading]:
    titles = {name: name.removeprefix("p_").replace("_", " ") for name in names}
    return [(Heading if name in _TEXT_COLUMNS else Heading.number)(name, titles[name]) for name in names]


def _pair(comparison: Comparison) -> list[Entry]:
    first, second, benchmark = comparison.first, comparison.second, describe(comparison.columns).removeprefix("the ")
    return [Entry(first.model), Entry(first.label), Entry(second.label), Entry(benchmark)]


def _p_values(test: DifferenceTest) -> list[Entry]:
    return [Entry.number(p, p_text(p)) if test.is_tested else Entry.empty() for p in (test.p, test.p_corrected)]
