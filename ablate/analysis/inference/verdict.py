"""The verdict on two recipes, for `report`, `compare`, `why` and the paper's claims.

A collapse is a result. A fault of the set-up gives no verdict. A confound stands in the verdict's own sentence.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ablate.analysis.inference.confounds import Confound, but, confounds
from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.reading.outcomes import Outcome, Side
from ablate.analysis.words import counted, in_points, listed, points
from ablate.store.health import SYMPTOMS, Fault

Kind = Literal[
    "better",
    "worse",
    "equal",
    "undecided",
    "first collapses",
    "second collapses",
    "both collapse",
    "same gradient",
    "no verdict",
]


@dataclass(frozen=True)
class SideFault:
    """A fault of the set-up, with the runs of one side that have it."""

    side: str
    fault: Fault
    cells: tuple[str, ...]
    runs: int  # that the side has

    @property
    def text(self) -> str:
        share = f" in {len(self.cells)} of {self.runs} runs" if len(self.cells) < self.runs else ""
        return f"{self.side} {self.fault.text}{share}"

    def to_json(self) -> dict[str, Any]:
        return {"recipe": self.side, "fault": self.fault.text, "fix": self.fault.fix, "cells": list(self.cells)}


@dataclass(frozen=True)
class Verdict:
    """What is known of `first` minus `second`."""

    kind: Kind
    first: Side
    second: Side
    gap: Estimate | None  # between the sides' judged runs
    margin: float | None
    faults: tuple[SideFault, ...]
    confounds: tuple[Confound, ...]

    @property
    def is_decided(self) -> bool:
        return self.kind not in ("undecided", "no verdict")

    @property
    def is_collapse(self) -> bool:
        """Whether the verdict is that most runs of a side collapse."""
        return self.kind in ("first collapses", "second collapses", "both collapse")

    @property
    def sentence(self) -> str:
        """The verdict with all that qualifies it, as one sentence."""
        first, second = self.first.name, self.second.name
        if self.kind == "no verdict":
            causes = listed([fault.text for fault in self.faults]) or "a side has no evaluated run"
            return f"There is no verdict on {first} against {second}, because {causes}."
        size = f": {points(self.gap)}" if self.gap else ""
        if self.is_collapse:
            sides = sorted((self.first, self.second), key=lambda side: not side.mostly_collapses)
            size = f"; {first} minus {second} is {points(self.gap)}" if self.gap else ""
            return f"{collapse_counts(sides)}{size}{self.caveats}."
        opening = {
            "better": f"{first} is better than {second}",
            "worse": f"{first} is worse than {second}",
            "equal": f"{first} equals {second} within {100 * (self.margin or 0):g} points",
            "undecided": f"{first} against {second} is undecided{' with one seed' if self.has_one_seed else ''}",
            "same gradient": f"{first} and {second} have the same gradient",
        }[self.kind]
        return f"{opening}{size}{self.caveats}."

    @property
    def caveats(self) -> str:
        """The end of the sentence: the collapsed runs that the gap leaves out, and the confounds. It may be empty."""
        sides = [self.first, self.second]
        text = ""
        if any(side.collapses for side in sides) and not any(side.mostly_collapses for side in sides):
            sides.sort(key=lambda side: not side.collapses)
            text = f", over the runs that did not collapse ({collapse_counts(sides)})"
        return text + but(self.confounds)

    @property
    def has_one_seed(self) -> bool:
        return _has_one_seed(self.first) or _has_one_seed(self.second)

    @property
    def fixes(self) -> list[str]:
        """What to do about its faults and confounds, as sentences."""
        fixes = [*(found.fault.fix for found in self.faults), *(confound.fix for confound in self.confounds)]
        return list(dict.fromkeys(filter(None, fixes)))

    def to_json(self) -> dict[str, Any]:
        """Return the verdict as data. Differences are in points."""
        return {
            "first": self.first.name,
            "second": self.second.name,
            "verdict": self.kind,
            **(in_points(self.gap) if self.gap else dict.fromkeys(["value", "low", "high"])),
            "sentence": self.sentence,
            "runs": {"first": len(self.first.runs), "second": len(self.second.runs)},
            "collapses": {"first": _collapses_as_json(self.first), "second": _collapses_as_json(self.second)},
            "faults": [found.to_json() for found in self.faults],
            "confounds": [{"kind": confound.kind, "text": confound.text} for confound in self.confounds],
        }


def give_verdict(
    first: Side,
    second: Side,
    gap: Estimate | None,
    *,
    margin: float | None = None,
    is_significant: bool = True,
    same_gradient: bool = False,
) -> Verdict:
    """Return the verdict on `first` minus `second`.

    `gap` is the caller's interval for the difference of the sides' `scores`, or None if one has none. Two sides are
    equal if it lies within `margin`, a share. A caller that corrects p-values and not intervals passes its decision as
    `is_significant`.
    """
    faults = (*side_faults(first), *side_faults(second))
    kind: Kind
    if faults:
        kind = "no verdict"
    elif first.mostly_collapses and second.mostly_collapses:
        kind = "both collapse"
    elif same_gradient:
        kind = "same gradient"
    elif first.mostly_collapses:
        kind = "first collapses"
    elif second.mostly_collapses:
        kind = "second collapses"
    elif gap is None:
        kind = "no verdict"
    elif _has_one_seed(first) or _has_one_seed(second):
        kind = "undecided"
    elif margin is not None and -margin < gap.low and gap.high < margin:
        kind = "equal"
    elif is_significant and gap.low > 0:
        kind = "better"
    elif is_significant and gap.high < 0:
        kind = "worse"
    else:
        kind = "undecided"
    found = () if faults else confounds(first, second, gap, margin if kind == "equal" else None)
    return Verdict(kind=kind, first=first, second=second, gap=gap, margin=margin, faults=faults, confounds=found)


def side_faults(side: Side) -> list[SideFault]:
    """Return the faults that leave a side without a verdict.

    Tuning tries rates that are too high, so what such a rate can cause counts only if all of the other runs have it.
    """
    others = [run for run in side.other_runs if not run.collapse]
    cells: dict[Fault, list[str]] = defaultdict(list)
    for run in side.runs:
        for fault in run.faults:
            cells[fault].append(run.cell)
    for run in side.other_runs:
        for fault in run.faults:
            if fault not in SYMPTOMS or all(fault in other.faults for other in others):
                cells[fault].append(run.cell)
    all_cells = dict.fromkeys(run.cell for run in (*side.runs, *side.other_runs))
    cells |= {fault: list(all_cells) for fault in side.faults}
    return [SideFault(side.name, fault, tuple(dict.fromkeys(names)), len(all_cells)) for fault, names in cells.items()]


def collapse_clause(side: Side) -> str:
    """Return a clause such as "hot collapses in 3 of 4 runs, from steps 2 to 3, first in the KL"."""
    collapses = side.collapses
    verb = "diverges" if collapses and all(collapse.diverged for collapse in collapses) else "collapses"
    text = f"{side.name} {verb} in {len(collapses) or 'none'} of {counted(len(side.runs), 'run')}"
    if not collapses:
        return text
    earliest, latest = min(collapse.onset for collapse in collapses), max(collapse.onset for collapse in collapses)
    text += f", from step {earliest}" if earliest == latest else f", from steps {earliest} to {latest}"
    signs = Counter(collapse.first_sign for collapse in collapses if collapse.first_sign)
    return text + (f", first in the {' or '.join(sign for sign, _ in signs.most_common())}" if signs else "")


def collapse_counts(sides: Sequence[Side]) -> str:
    """Return the collapses of both sides. The untrained model has no training runs to count."""
    return ", and ".join(collapse_clause(side) for side in sides if _trains(side.runs))


def _collapses_as_json(side: Side) -> list[dict[str, Any]]:
    return [{"cell": run.cell, **asdict(run.collapse)} for run in side.runs if run.collapse]


def _has_one_seed(side: Side) -> bool:
    return _trains(side.runs) and len(side.judged) == 1


def _trains(runs: Sequence[Outcome]) -> bool:
    return any(run.trains for run in runs)
