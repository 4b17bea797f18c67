"""The answer of `compare`: its sentences, tables, figure and data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ablate.analysis.figures.forest import Forest, Line
from ablate.analysis.inference.intervals import accuracy
from ablate.analysis.tables.sheet import Entry, Heading, Sheet, in_percent
from ablate.analysis.words import counted, percent, points
from ablate.questions.comparing import Comparing, Verdict
from ablate.questions.question import Answer, fault_notes, in_points
from ablate.questions.runner import Result
from ablate.questions.tuning import FARTHEST_RUNG, Run

DECIDED = ("better", "worse", "equal")
_WORDS = {"better": "is better than", "worse": "is worse than"}


@dataclass(frozen=True)
class Findings:
    """A finished comparison, with what it takes to describe it."""

    comparing: Comparing
    results: Mapping[Run, Result]
    rate: Callable[[str, int], float]  # of a recipe at a rung
    where: str  # what it was tested on
    validation: str  # what it was tuned on
    warnings: Sequence[str]  # that the plan gave
    tokens: Callable[[], int] = int

    def tested(self, name: str) -> list[Result]:
        return [self.results[run] for run in self.comparing.test_runs(name)]

    def earlier_picks(self, verdict: Verdict) -> str:
        """Return a note on each rate that the verdict rests on, if further tuning has replaced it since."""
        rungs = {run.recipe: run.rung for run in verdict.runs if run.rung != self.comparing.rungs[run.recipe]}
        return ", ".join(f"{name} at {self.rate(name, rung):g}" for name, rung in rungs.items())


def answer(found: Findings) -> Answer:
    verdicts = list(found.comparing.verdicts.values())
    lines = [Line(f"{x.first} minus {x.second}", x.gap, x.outcome in DECIDED) for x in verdicts if x.gap]
    forest = Forest(
        f"On {found.where}", lines, "Difference in accuracy (points). The margin is shaded", found.comparing.margin
    )
    sentences = [f"On {found.where}, with each learning rate tuned:", *(_sentence(found, each) for each in verdicts)]
    sheets = [_tuning(found), _accuracies(found), _pairs(found)]
    return Answer([*sentences, *_warnings(found)], sheets, forest, [_cost(found)], _data(found))


def _sentence(found: Findings, verdict: Verdict) -> str:
    first, second, outcome = verdict.first, verdict.second, verdict.outcome
    if outcome == "no verdict" or not verdict.gap:
        return f"There is no verdict on {first} against {second}, since some runs had faults."
    size = f"{points(verdict.gap)} after {counted(verdict.seeds, 'seed')}"
    if outcome == "equal":
        return f"{first} equals {second} within {100 * found.comparing.margin:g} points: {size}."
    if outcome in _WORDS:
        return f"{first} {_WORDS[outcome]} {second}: {size}."
    return f"{first} against {second} is undecided: {size}. {verdict.advice}"


def _tuning(found: Findings) -> Sheet:
    rows, results = [], found.comparing.results
    for name, tuning in found.comparing.tunings.items():
        early, late = {run.rung: results[run] for run in tuning.early_runs()}, tuning.scores(results)
        for rung in sorted({*early, *late}):
            scores = [
                Entry.empty() if rung not in own else Entry(percent(each.mean) if (each := own[rung]) else "diverged")
                for own in (early, late)
            ]
            seeds = Entry.number(tuning.seeds) if rung in late else Entry.empty()
            mark = "tested" if rung == found.comparing.rungs[name] else ""
            rows.append([Entry(name), Entry(f"{found.rate(name, rung):g}", mark=mark), *scores, seeds])
    headings = ["recipe", "learning rate", "after a third", "at the end", "seeds"]
    return Sheet("tuning", f"Tuning: accuracy on {found.validation}", list(map(Heading, headings)), rows)


def _accuracies(found: Findings) -> Sheet:
    rows = []
    for name in found.comparing.recipes:
        scores, rate = found.comparing.scores(name), _rate(found, name)
        rows.append(
            [
                *(Entry(name), Entry(f"{rate:g}") if rate else Entry.empty()),
                Entry.estimate(accuracy(scores)) if scores else Entry("diverged"),
                Entry.number(found.comparing.seeds[name]),
            ]
        )
    headings = ["recipe", "learning rate", "accuracy", "seeds"]
    return Sheet("accuracy", f"Accuracy on {found.where}", list(map(Heading, headings)), rows)


def _pairs(found: Findings) -> Sheet:
    rows = [
        [
            Entry(f"{each.first} minus {each.second}", mark=found.earlier_picks(each)),
            Entry.difference(each.gap, each.outcome in DECIDED) if each.gap else Entry.empty(),
            *(Entry.number(each.seeds), Entry(each.outcome)),
        ]
        for each in found.comparing.verdicts.values()
    ]
    note = "Each 95% interval allows for seeds, problems, tuning and repeated looks. It holds for its own pair alone."
    return Sheet("pairs", "Differences", list(map(Heading, ["pair", "points", "seeds", "verdict"])), rows, [note])


def _warnings(found: Findings) -> Iterator[str]:
    comparing = found.comparing
    yield from found.warnings
    for each in comparing.verdicts.values():
        if picks := found.earlier_picks(each):
            yield f"Warning: {each.first} against {each.second} rests on {picks}. Later tuning picked another rate."
    for name in comparing.recipes:
        picked = comparing.pick(name)
        if picked != comparing.rungs[name]:
            yield (
                f"Warning: further tuning favours {found.rate(name, picked):g} for {name}, and the budget ended before "
                "that rate was tested. Raise --budget."
            )
        tested = [result for run, result in found.results.items() if (run.recipe, run.stage) == (name, "test")]
        yield from fault_notes(name, tested)
        if diverged := sum(not each.scores for each in tested):
            yield f"Warning: {name} diverged in {counted(diverged, 'tested seed')}. Lower train.learning_rate."
        if name in comparing.tunings and comparing.tunings[name].is_at_the_edge(comparing.results):
            yield (
                f"Warning: the best rate of {name} is at the edge of those tried, so the comparison may be unfair to "
                f"it. {_past_the_edge(picked, found.rate(name, picked))}"
            )


def _past_the_edge(rung: int, rate: float) -> str:
    """Return advice on how to try rates beyond a pick at the edge. No budget goes past the farthest rung."""
    start = f"start from train.learning_rate={rate:g}"
    if abs(rung) < FARTHEST_RUNG:
        return f"Raise --budget, or {start}."
    if rung < 0:
        return f"Training may only harm it, which base would show. To search lower still, {start}."
    return f"To search higher still, {start}."


def _cost(found: Findings) -> str:
    comparing = found.comparing
    is_open = any(each.outcome == "undecided" for each in comparing.verdicts.values())
    return (
        f"This took {comparing.spent:.3g} of the {comparing.budget:g} training runs, and {_tokens(found):,} generated "
        f"tokens.{' The next look does not fit: a higher --budget goes on from here.' if is_open else ''}"
    )


def _data(found: Findings) -> dict[str, Any]:
    comparing = found.comparing
    recipes = [
        {
            "recipe": name,
            "learning_rate": _rate(found, name),
            "accuracy": in_points(accuracy(scores)) if (scores := comparing.scores(name)) else None,
            "cells": [each.folder.path.name for each in found.tested(name)],
        }
        for name in comparing.recipes
    ]
    pairs = [
        {"first": each.first, "second": each.second, "verdict": each.outcome, "seeds": each.seeds}
        | (in_points(each.gap) if each.gap else dict.fromkeys(["value", "low", "high"]))
        for each in comparing.verdicts.values()
    ]
    spent = {"runs": round(comparing.spent, 2), "tokens": _tokens(found), "warnings": [*_warnings(found)]}
    return {"recipes": recipes, "comparisons": pairs, "margin": in_percent(comparing.margin), **spent}


def _rate(found: Findings, name: str) -> float | None:
    return found.rate(name, found.comparing.rungs[name]) if name in found.comparing.tunings else None


def _tokens(found: Findings) -> int:
    return found.tokens()
