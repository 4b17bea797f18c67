"""The answer of `compare`: its sentence, its table, its figure and its data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any

from ablate.analysis.figures.forest import Forest, Line
from ablate.analysis.inference.intervals import SeedScores, accuracy
from ablate.analysis.inference.power import size_to_decide
from ablate.analysis.inference.verdict import Verdict, collapse_clause
from ablate.analysis.reading.outcomes import Marks, Side
from ablate.analysis.tables.sheet import Entry, Heading, Sheet, in_percent
from ablate.analysis.words import counted, in_points, listed
from ablate.questions.comparing import Comparing
from ablate.questions.question import Answer
from ablate.questions.stages import untuned_text
from ablate.questions.tuning import Run


@dataclass(frozen=True)
class Findings:
    """A finished comparison, with what it takes to describe it."""

    comparing: Comparing
    rate: Callable[[str, int], float]  # of a recipe at a rung
    paths: Mapping[Run, str]  # of the cells, within the output folder
    where: str  # what it was tested on
    tokens: int
    given_rates: Mapping[str, float | None]  # from which the user told the tuning to start
    untuned_rates: Mapping[str, Sequence[dict[str, float]]] = field(default_factory=dict)  # before the main stages

    @property
    def verdicts(self) -> list[Verdict]:
        return [pair.verdict for pair in self.comparing.pairs]

    def picked_rate(self, name: str) -> float | None:
        picks = self.comparing.picks
        return self.rate(name, picks[name]) if name in picks and name in self.comparing.tunings else None


def answer(found: Findings) -> Answer:
    lines = [
        Line(f"{verdict.first.name} minus {verdict.second.name}", verdict.gap, verdict.is_decided)
        for verdict in found.verdicts
        if verdict.gap and verdict.kind != "no verdict"
    ]
    axis = "Difference in accuracy (points). The margin is shaded"
    forest = Forest(
        f"On {found.where}{'' if lines else ': no difference to show'}", lines, axis, found.comparing.margin
    )
    sentence, advice = _sentence(found), [*_advice(found)]
    data = {
        "sentence": sentence,
        "recipes": [_recipe_data(found, name) for name in found.comparing.recipes],
        "comparisons": [_pair_data(verdict) for verdict in found.verdicts],
        "margin": in_percent(found.comparing.margin),
        "runs": round(found.comparing.spent, 2),
        "tokens": found.tokens,
        "warnings": [*_warnings(found)],
    }
    return Answer([sentence], [_table(found)], forest, [" ".join([_cost(found), *advice])], data)


def _sentence(found: Findings) -> str:
    verdicts, comparing = found.verdicts, found.comparing
    body = verdicts[0].sentence if len(verdicts) == 1 else _summary(verdicts)
    body = "; ".join([body.removesuffix("."), *_tuning_clauses(comparing)]) + "."
    if all(verdict.kind == "no verdict" for verdict in verdicts):
        return body
    kept = listed([untuned_text(name, stretches) for name, stretches in found.untuned_rates.items() if stretches])
    if untuned := [name for name in comparing.recipes if not comparing.is_tuned(name)]:
        others = f" and the untuned rate {kept}" if kept else ""
        return f"On {found.where}, with the tuning of {listed(untuned)} unfinished{others}, {body}"
    return f"On {found.where}, with each learning rate tuned{f' except {kept}' if kept else ''}, {body}"


def _tuning_clauses(comparing: Comparing) -> Iterator[str]:
    """Yield a clause on each recipe whose best rate is only the least harmful one."""
    for name, tuning in comparing.tunings.items():
        scores = tuning.final_scores(comparing.results)
        if scores and not any(scores.values()):
            yield f"{name} collapses or diverges at each of the {len(scores)} rates that it was trained at"
        elif comparing.is_tuned(name) and tuning.changes_nothing(comparing.results):
            yield f"no learning rate clearly helps {name}, whose best rate scores like its lowest"


def _summary(verdicts: Sequence[Verdict]) -> str:
    """Return the verdicts of several pairs as one sentence. Their sizes are left to the table."""
    others: dict[tuple[str, str], list[str]] = defaultdict(list)  # by subject and verb
    for verdict in verdicts:
        first, second = verdict.first.name, verdict.second.name
        if verdict.kind == "better":
            others[first, "is better than"].append(second)
        elif verdict.kind == "worse":
            others[second, "is better than"].append(first)
        elif verdict.kind == "equal":
            others[second, f"is within {100 * (verdict.margin or 0):g} points of"].append(first)
        elif verdict.kind == "same gradient":
            others[second, "has the same gradient as"].append(first)
        elif verdict.kind == "undecided":
            others[second, "is undecided against"].append(first)
    order = sorted(others, key=lambda key: (key[1] != "is better than", -len(others[key])))
    clauses = [f"{subject} {verb} {listed(others[subject, verb])}" for subject, verb in order]
    judged = [verdict for verdict in verdicts if verdict.kind != "no verdict"]
    sides = {side.name: side for verdict in judged for side in (verdict.first, verdict.second)}
    for side in sides.values():
        if side.collapses:
            clauses.append(collapse_clause(side) + ("" if side.mostly_collapses else ", and is judged on the others"))
    if withheld := [verdict for verdict in verdicts if verdict.kind == "no verdict"]:
        causes = listed(list(dict.fromkeys(fault.text for verdict in withheld for fault in verdict.faults)))
        opening = f"there is no verdict on {counted(len(withheld), 'pair')}" if judged else "There is no verdict"
        clauses.append(f"{opening}, because {causes}")
    if confounds := _confound_clauses(judged):
        clauses.append(f"but {', and '.join(confounds)}")
    return "; ".join(clauses) + "."


def _confound_clauses(verdicts: Sequence[Verdict]) -> list[str]:
    """Return the first confound of each kind. The table marks every pair that has one."""
    texts: dict[str, list[str]] = defaultdict(list)
    for confound in (confound for verdict in verdicts for confound in verdict.confounds):
        if confound.text not in texts[confound.kind]:
            texts[confound.kind].append(confound.text)
    return [
        first + (f" (likewise in {counted(len(more), 'more pair')})" if more else "") for first, *more in texts.values()
    ]


def _table(found: Findings) -> Sheet:
    """Return a row for each recipe against each one before it."""
    rows = []
    for name in found.comparing.recipes:
        side, rate = found.comparing.side(name), found.picked_rate(name)
        rate_entry = Entry(f"{rate:g}", mark="" if found.comparing.is_tuned(name) else "not tuned") if rate else None
        runs = Entry.number(len(side.runs)) if rate else Entry.empty()
        own = [Entry(name), rate_entry or Entry.empty(), runs, Entry.accuracy(side)]
        pairs = [_pair_entries(verdict) for verdict in found.verdicts if verdict.first.name == name]
        for pair in pairs or [[Entry("")] * 3]:
            rows.append([*own, *pair])
            own = [Entry("")] * len(own)
    headings = ["recipe", "learning rate", "runs", "accuracy", "against", "difference", "verdict"]
    return Sheet("comparison", f"Accuracy on {found.where}, with 95% intervals", list(map(Heading, headings)), rows)


def _pair_entries(verdict: Verdict) -> list[Entry]:
    gap = verdict.gap if verdict.kind != "no verdict" else None
    words = {
        "first collapses": f"{verdict.first.name} collapses",
        "second collapses": f"{verdict.second.name} collapses",
    }.get(verdict.kind, verdict.kind)
    return [
        Entry(verdict.second.name),
        Entry.difference(gap, verdict.is_decided) if gap else Entry.empty(),
        Entry(words, mark=", ".join(confound.kind for confound in verdict.confounds)),
    ]


def _cost(found: Findings) -> str:
    comparing = found.comparing
    return (
        f"This took {round(comparing.spent, 1):g} of {comparing.budget:g} training runs, and {found.tokens:,} tokens."
    )


def _costs_of_deciding(comparing: Comparing) -> Iterator[str]:
    """Yield the budget and the test that would decide each open pair."""
    out_of_reach = []
    for pair in comparing.pairs:
        if pair.standing and pair.verdict.kind == "undecided":
            names = f"{pair.verdict.first.name} against {pair.verdict.second.name}"
            if size := size_to_decide(partial(pair.standing.runs_to_decide, comparing.margin)):
                factor, runs = size
                problems = f" with {factor} times the test problems" if factor > 1 else ""
                yield f"--budget {ceil(comparing.spent + runs)}{problems} would probably decide {names}."
            else:
                out_of_reach.append(names)
    if out_of_reach:
        yield (
            f"No budget can be named for {listed(out_of_reach)}, where the gap is too small for its noise, or "
            "another rate has so far scored too well on the test."
        )


def _advice(found: Findings) -> Iterator[str]:
    """Yield what would decide the open pairs, and what to do about faults and confounds."""
    comparing = found.comparing
    yield from _costs_of_deciding(comparing)
    fixes = [fix for verdict in found.verdicts for fix in verdict.fixes]
    for name, tuning in comparing.tunings.items():
        is_judged = any(name in (pair.first.name, pair.second.name) and not pair.faults for pair in found.verdicts)
        if is_judged and not comparing.is_tuned(name):
            fault = tuning.fault(comparing.results)
            yield f"{name} {fault.text}."
            fixes.append(fault.fix)
    yield from dict.fromkeys(fixes)


def _warnings(found: Findings) -> Iterator[str]:
    faults = {fault.text: fault.fault.fix for verdict in found.verdicts for fault in verdict.faults}
    for text, fix in faults.items():
        yield f"Warning: {text}. {fix}"


def _pair_data(verdict: Verdict) -> dict[str, Any]:
    return verdict.to_json() | {"seeds": min(len(verdict.first.runs), len(verdict.second.runs))}


def _recipe_data(found: Findings, name: str) -> dict[str, Any]:
    comparing = found.comparing
    scores, pick = comparing.side(name).scores, comparing.picks.get(name)
    tested = [run for run in comparing.results if (run.recipe, run.rung, run.stage) == (name, pick, "test")]
    return {
        "recipe": name,
        "learning_rate": found.picked_rate(name),
        "given_rate": found.given_rates[name],
        "tuned": comparing.is_tuned(name),
        "untuned_rates": list(found.untuned_rates.get(name, ())),
        "accuracy": in_points(accuracy(scores)) if scores else None,
        "cut_off": in_percent(Marks.of(comparing.side(name).judged).cut_off),
        "cells": [found.paths[run] for run in sorted(tested, key=lambda run: run.seed)],
        "rates": _rates_data(found, name) if name in comparing.tunings else [],
    }


def _rates_data(found: Findings, name: str) -> list[dict[str, Any]]:
    """Return each rate that was tried, with its accuracies. That of a run that collapsed or was not made is None."""
    comparing = found.comparing
    tuning = comparing.tunings[name]
    early, final = tuning.early_scores(comparing.results), tuning.final_scores(comparing.results)
    rows = []
    for rung in sorted({*early, *final}):
        tested = Side(name, comparing.tested(name, rung))
        rows.append(
            {
                "learning_rate": found.rate(name, rung),
                "early": _mean(early.get(rung)),
                "validation": _mean(final.get(rung)),
                "test": _mean(tested.scores),
                "runs": len(tested.runs),
                "collapses": len(tested.collapses),
            }
        )
    return rows


def _mean(scores: SeedScores | None) -> float | None:
    return in_percent(scores.mean) if scores else None
