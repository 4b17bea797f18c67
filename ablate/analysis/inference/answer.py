"""The report's opening: who won, by how much, and what is not shown, in at most three sentences for one ranking."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from ablate.analysis.inference.comparisons import Comparison, describe
from ablate.analysis.inference.confounds import but
from ablate.analysis.inference.findings import Findings
from ablate.analysis.inference.intervals import Estimate, accuracy
from ablate.analysis.inference.rankings import is_ranked, ranking_columns, untested
from ablate.analysis.inference.verdict import SideFault, collapse_clause, side_faults
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.outcomes import Marks, Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import brief, counted, listed, percent, points

MAX_NAMED, MAX_CHARACTERS = 4, 110  # of one list of rows
ALIKE = 0.2  # gains that differ by less than this share of their size pass for the same

Tests = Mapping[tuple[Variant, Variant], Comparison]


def answer(study: Study, findings: Findings, baselines: Mapping[str, Variant]) -> list[str]:
    """Return the sentences. With several models, each gets one."""
    is_partial = any(cell.state != "done" and not cell.diverged for cell in study.cells)
    sentences = []
    for model in study.models:
        clauses = list(_all_rankings(study, model, findings, baselines.get(model)))
        if is_partial:
            clauses[0] = f"so far, {clauses[0]}"
        sentences += clauses if len(study.models) == 1 else [f"with {model}, {'; '.join(clauses)}"]
    return [f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences]


def _all_rankings(study: Study, model: str, findings: Findings, baseline: Variant | None) -> Iterator[str]:
    """Yield the clauses on a model's main ranking, and then name the rows that it leaves out, and rank those too."""
    variants, rankings = study.of_model(model), ranking_columns(study, model)
    yield from _clauses(study, variants, rankings[0], findings, baseline)
    for index, columns in enumerate(rankings[1:], 1):
        evaluated = [variant for variant in variants if is_ranked(variant, [columns])]
        added = [variant for variant in evaluated if not is_ranked(variant, rankings[:index])]
        yield f"that leaves out {_names(added)}, which {'was' if len(added) == 1 else 'were'} evaluated differently"
        first, *rest = _clauses(study, evaluated, columns, findings, baseline)
        yield "; ".join([f"among {len(evaluated)} of the {len(variants)} rows, {first}", *rest])
    if rankings[0] and (missing := untested(study, model)):
        yield f"there is no test result for {_names(missing)}"


def _clauses(
    study: Study, variants: Sequence[Variant], columns: tuple[Column, ...], findings: Findings, baseline: Variant | None
) -> Iterator[str]:
    """Yield clauses that start with a word of ours, so that no row's name is ever capitalised."""
    model = variants[0].model
    sides = {variant: study.side(variant, columns) for variant in variants}
    scored = {variant: accuracy(scores) for variant in variants if (scores := study.judged_scores(variant, columns))}
    faults = {variant: side_faults(sides[variant]) for variant in variants}
    unhealthy = [variant for variant in variants if faults[variant]]
    collapsed = [variant for variant in variants if sides[variant].mostly_collapses and not faults[variant]]
    if not scored and not collapsed:
        yield "no cell has a test result yet"
        return
    reference = baseline or next((variant for variant in scored if not variant.trains), None)
    ranked = [variant for variant in scored if variant not in (*unhealthy, *collapsed)]
    ranked.sort(key=lambda variant: -scored[variant].value)
    contenders = [variant for variant in ranked if variant is not reference and (variant.trains or baseline)]
    where = f"on {describe(columns)}" if columns else "in training"
    unranked = [_collapses(collapsed, sides)] if collapsed else []
    unranked += [_no_verdict(unhealthy, faults)] if unhealthy else []
    if not contenders:
        if ranked:
            marks = _in_brackets(_marks(ranked[:1], sides))
            yield f"{where}, {_names(ranked[:1])} scores {_range(ranked[:1], scored)}{marks}"
        if unranked:
            yield ("" if ranked else f"{where}, ") + ", and ".join(unranked)
        return

    tests = _overall_tests(findings, model, columns)
    leaders = _leaders(contenders, scored, tests, reference)
    others = [variant for variant in contenders if variant not in leaders]
    opening, among = f"{where}, ", ""
    if baseline in ranked:
        marks = _in_brackets(_marks([baseline], sides))
        opening += f"the baseline, {_names([baseline])}, scores {_range([baseline], scored)}{marks}, and "
        among = " of the others"
    elif reference in ranked and scored[reference].value > scored[leaders[0]].value:
        among = " of the trained models"
    yield f"{opening}{_first_place(leaders, scored, sides, among=among, has_rivals=bool(others))}"
    if reference in ranked:
        gains = [tests[leader, reference] for leader in leaders if (leader, reference) in tests]
        if gains:
            subject = "they are" if len(leaders) > 1 else "that is" if baseline else "it is"
            yield _gain(gains, subject)
    # Where settings are crossed, their effects say more than a ranking of their combinations.
    effect = _largest_effect(findings, model, columns)
    rest = [effect] if effect else list(_leads(leaders, others, tests))
    rest += unranked
    if rest:
        yield f"{', '.join(rest[:-1])}, and {rest[-1]}" if len(rest) > 1 else rest[0]


def _overall_tests(findings: Findings, model: str, columns: tuple[Column, ...]) -> Tests:
    """Return the comparisons of one model's rows on these columns, each as seen from both of its sides."""
    tests = {}
    for test in findings.comparisons:
        if test.columns == columns and test.first.model == model:
            tests[test.first, test.second] = test
            tests[test.second, test.first] = test.seen_from(test.second)
    return tests


def _no_verdict(unhealthy: Sequence[Variant], faults: Mapping[Variant, Sequence[SideFault]]) -> str:
    """Return the clause on the rows that have a fault of the set-up."""
    texts = list(dict.fromkeys(found.fault.text for variant in unhealthy for found in faults[variant]))
    causes = f"which {listed(texts)}" if len(unhealthy) == 1 else f"each of which {' or '.join(texts)}"
    return f"there is no verdict on {_names(unhealthy)}, {causes}"


def _first_place(
    leaders: Sequence[Variant],
    scored: Mapping[Variant, Estimate],
    sides: Mapping[Variant, Side],
    *,
    among: str,
    has_rivals: bool,
) -> str:
    """Return the clause on the leaders' accuracy. `among` qualifies "best" where the reference is set apart."""
    names, accuracies, marks = _names(leaders), _range(leaders, scored), _marks(leaders, sides)
    if len(leaders) > 1:
        best = f" for first place{among}" if has_rivals else ""
        return f"{names} tie{best} ({', '.join(filter(None, [accuracies, marks]))})"
    best = f" best{among}, with" if has_rivals else ""
    return f"{names} scores{best} {accuracies}{_in_brackets(marks)}"


def _largest_effect(findings: Findings, model: str, columns: tuple[Column, ...]) -> str | None:
    """Return the clause on the largest real effect among one model's crossed settings, if there is one."""
    factorials = [factorial for factorial in findings.factorials if factorial.model == model]
    factorials = [factorial for factorial in factorials if set(factorial.columns) == set(columns)]
    effects = [effect for factorial in factorials for effect in factorial.effects if effect.is_real]
    if not effects:
        return None
    largest = max(effects, key=lambda effect: abs(effect.gap.value))
    kind = "the interaction" if largest.is_interaction else "that"
    return f"the largest effect is {kind} of {largest.name}, with {points(largest.gap)}{but(largest.confounds)}"


def _leaders(
    ranked: Sequence[Variant], scored: Mapping[Variant, Estimate], tests: Tests, reference: Variant | None
) -> list[Variant]:
    """Return the best row, and those that are close to it and not significantly behind any of these.

    Close is within the best's own interval, or within a fifth of its gain. A row that lies far behind, but is too
    erratic for that to be shown, is no leader.
    """
    best, leaders = scored[ranked[0]], [ranked[0]]
    gain = best.value - scored[reference].value if reference and reference in scored else 0
    for each in ranked[1:]:
        against = [tests.get((leader, each)) for leader in leaders]
        is_close = best.value - scored[each].value <= max(best.value - best.low, ALIKE * gain)
        if is_close and any(against) and not any(test.is_significant for test in against if test):
            leaders.append(each)
    return leaders


def _gain(gains: Sequence[Comparison], subject: str) -> str:
    values, reference = [each.gap.value for each in gains], _names([gains[0].second])
    sizes, side = sorted(map(abs, values)), "above" if values[0] > 0 else "below"
    if min(values) <= 0 <= max(values):
        size = f"within {percent(sizes[-1])} points of" if sizes[-1] else "level with"
    elif len(gains) == 1:
        size = f"{percent(sizes[0])} points {side}"
    elif sizes[-1] - sizes[0] <= ALIKE * sizes[-1]:
        size = f"about {f'{100 * fmean(sizes):.0f}' if sizes[0] >= 0.1 else percent(fmean(sizes))} points {side}"
    else:
        size = f"{percent(sizes[0])} to {percent(sizes[-1])} points {side}"
    if len(real := [each.first for each in gains if each.is_real]) == len(gains):
        return f"{subject} {size} {reference}{_confounded(gains)}"
    if real:
        return f"{subject} {size} {reference}, which is significant only for {_names(real)}{_confounded(gains)}"
    has_one_seed = any(gain.one_seed for gain in gains)
    doubt = "one seed cannot show to be a real difference" if has_one_seed else "is not statistically significant"
    return f"{subject} {size} {reference}, which {doubt}{_confounded(gains)}"


def _leads(leaders: Sequence[Variant], others: Sequence[Variant], tests: Tests) -> Iterator[str]:
    """Yield what is known of the leaders against the rows behind them, from the surest down."""
    they_beat, their = ("they beat", "their") if len(leaders) > 1 else ("it beats", "its")
    by_winners: dict[tuple[Variant, ...], list[Variant]] = defaultdict(list)
    for other in others:
        if any((leader, other) in tests for leader in leaders):
            by_winners[tuple(x for x in leaders if (x, other) in tests and tests[x, other].is_real)].append(other)
    for winners, losers in sorted(by_winners.items(), key=lambda each: -len(each[0])):
        used = [tests[pair] for x in winners or leaders for loser in losers if (pair := (x, loser)) in tests]
        if len(winners) == len(leaders):
            yield f"{they_beat} {_names(losers)}{_confounded(used)}"
        elif winners:
            yield f"the lead over {_names(losers)} is significant only for {_names(winners)}{_confounded(used)}"
        else:
            has_one_seed = all(test.one_seed for test in used)
            doubt = "cannot be tested with one seed" if has_one_seed else "is not statistically significant"
            yield f"{their} lead over {_names(losers)} {doubt}{_confounded(used)}"


def _confounded(tests: Sequence[Comparison]) -> str:
    """Return a parenthesis with all that qualifies these comparisons, or an empty string."""
    keys = list(dict.fromkeys(key for each in tests for key in each.confounders))
    collapses = dict.fromkeys(f"{side.name}: {side.collapse_mark}" for x in tests for side in x.sides if side.collapses)
    parts = [f"under another {listed(keys)}"] if keys else []
    parts += [f"{brief(mark)}, left out" for mark in collapses]
    parts.append(brief(but([own for each in tests for own in each.judgement.confounds]).removeprefix(", ")))
    return _in_brackets("; ".join(filter(None, parts)))


def _marks(variants: Sequence[Variant], sides: Mapping[Variant, Side]) -> str:
    """Return what must stand beside the accuracies of these rows, or an empty string."""
    marks = Marks.largest([Marks.of(sides[variant].judged) for variant in variants]).text
    left_out = sum(len(sides[variant].collapses) for variant in variants)
    parts = [f"{'up to ' if variants[1:] else ''}{marks}"] if marks else []
    parts += [f"leaving out {counted(left_out, 'collapsed run')}"] if left_out else []
    return ", ".join(parts)


def _in_brackets(text: str) -> str:
    return f" ({text})" if text else ""


def _collapses(variants: Sequence[Variant], sides: Mapping[Variant, Side]) -> str:
    if len(variants) == 1:
        return f"training with {brief(collapse_clause(sides[variants[0]]))}"
    return f"most runs of {_names(variants)} collapse"


def _names(variants: Sequence[Variant]) -> str:
    names = [brief(each.label) if each.trains or each.swept else "the untrained model" for each in variants]
    if len(names) <= 2 or (len(names) <= MAX_NAMED and len("".join(names)) <= MAX_CHARACTERS):
        return listed(names)
    named = names[: MAX_NAMED - 1 if len("".join(names[: MAX_NAMED - 1])) <= MAX_CHARACTERS else 1]
    return listed([*named, counted(len(names) - len(named), "other")])


def _range(variants: Sequence[Variant], scored: Mapping[Variant, Estimate]) -> str:
    low, high = (percent(pick(scored[each].value for each in variants)) for pick in (min, max))
    return f"{high}%" if low == high else f"{low}% to {high}%"
