"""The report's opening: who won, by how much, and what is not shown, in at most three sentences for one model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from ablate.analysis.inference.comparisons import Comparison, describe
from ablate.analysis.inference.confounds import but
from ablate.analysis.inference.findings import Findings
from ablate.analysis.inference.intervals import Estimate, accuracy
from ablate.analysis.inference.verdict import collapse_clause, side_faults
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
        clauses = list(_clauses(study, model, findings, baselines.get(model)))
        if is_partial:
            clauses[0] = f"so far, {clauses[0]}"
        sentences += clauses if len(study.models) == 1 else [f"with {model}, {'; '.join(clauses)}"]
    return [f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences]


def _clauses(study: Study, model: str, findings: Findings, baseline: Variant | None) -> Iterator[str]:
    """Yield clauses that start with a word of ours, so that no row's name is ever capitalised."""
    variants = study.of_model(model)
    columns = max((tuple(study.overall_columns(each)) for each in variants), key=len)
    sides = {variant: study.side(variant, columns) for variant in variants}
    scored = {each: accuracy(scores) for each in variants if (scores := study.judged_scores(each, columns))}
    unhealthy = [each for each in variants if study.faults(each, columns)]
    collapsed = [each for each in variants if sides[each].mostly_collapses and each not in unhealthy]
    if not scored and not collapsed:
        yield "no cell has a test result yet"
        return
    reference = baseline or next((each for each in scored if not each.trains), None)
    ranked = sorted((each for each in scored if each not in (*unhealthy, *collapsed)), key=lambda x: -scored[x].value)
    contenders = [each for each in ranked if each is not reference and (each.trains or baseline)]
    where = f"on {describe(columns)}" if columns else "in training"
    unranked = [_collapses(collapsed, sides)] if collapsed else []
    if faults := dict.fromkeys(found.fault.text for each in unhealthy for found in side_faults(sides[each])):
        which = "which" if len(unhealthy) == 1 else "each of which"
        named = listed(list(faults)) if len(unhealthy) == 1 else " or ".join(faults)
        unranked.append(f"there is no verdict on {_names(unhealthy)}, {which} {named}")
    if not contenders:
        if ranked:
            marks = _in_brackets(_marks(ranked[:1], sides))
            yield f"{where}, {_names(ranked[:1])} scores {_range(ranked[:1], scored)}{marks}"
        if unranked:
            yield ("" if ranked else f"{where}, ") + ", and ".join(unranked)
        return

    own = [
        each for each in findings.comparisons if each.overall and each.columns == columns and each.first.model == model
    ]
    tests = {(x.first, x.second): x for each in own for x in (each, each.seen_from(each.second))}
    leaders = _leaders(contenders, scored, tests, reference)
    among = (
        " of the trained models" if reference in ranked and scored[reference].value > scored[leaders[0]].value else ""
    )
    among = f" after {_names([baseline])}" if among and baseline else among
    if len(leaders) > 1:
        top = f", and score best{among}" if len(leaders) < len(contenders) else ""
        accuracies = ", ".join(filter(None, [_range(leaders, scored), _marks(leaders, sides)]))
        yield f"{where}, {_names(leaders)} cannot be told apart{top} ({accuracies})"
    else:
        best = f" best{among}, with" if len(contenders) > 1 else ""
        yield f"{where}, {_names(leaders)} scores{best} {_range(leaders, scored)}{_in_brackets(_marks(leaders, sides))}"
    if reference in ranked and (gains := [tests[each, reference] for each in leaders if (each, reference) in tests]):
        yield _gain(gains, "they are" if len(leaders) > 1 else "it is")
    effects = [x for each in findings.factorials if each.model == model for x in each.effects if x.is_real]
    rest = [*_leads(leaders, [each for each in contenders if each not in leaders], tests)]
    if effects:  # where settings are crossed, they say more than a ranking of their combinations
        largest = max(effects, key=lambda each: abs(each.gap.value))
        kind = "the interaction" if largest.is_interaction else "that"
        rest = [f"the largest effect is {kind} of {largest.name}, with {points(largest.gap)}{but(largest.confounds)}"]
    if rest := [*rest, *unranked]:
        yield ", and ".join([", ".join(rest[:-1]), rest[-1]]) if len(rest) > 1 else rest[0]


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
        return f"{subject} {size} {reference}, which is shown to be real only for {_names(real)}{_confounded(gains)}"
    why = "one seed cannot show" if any(each.one_seed for each in gains) else "is not shown"
    return f"{subject} {size} {reference}, which {why} to be a real difference{_confounded(gains)}"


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
            yield f"the lead over {_names(losers)} is shown only for {_names(winners)}{_confounded(used)}"
        else:
            seeds = " with one seed" if all(each.one_seed for each in used) else ""
            yield f"{their} lead over {_names(losers)} is not shown{seeds}{_confounded(used)}"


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
