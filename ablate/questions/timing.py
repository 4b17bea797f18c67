"""The time that a question's plan gives, from two real steps and a few real answers of each kind of run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from ablate.cell.plan import Plan
from ablate.models.source import has_weights
from ablate.store.folder import CellFolder
from ablate.system import signals
from ablate.system.progress import duration


def measured_time(runs: Sequence[Plan], least: int, most: int, validations: Sequence[Plan]) -> str:
    """Return a sentence on the time of `least` to `most` runs like these, and of the evaluations of `validations`."""
    if not has_weights(runs[0].model):
        return "Time: unknown, since the model is not on this machine yet. `python -m ablate download` fetches it."
    from ablate.sweep.costs.trial import Trials  # it imports torch, which a question's own process does without

    trials = Trials()
    with TemporaryDirectory() as empty, signals.handled():  # in which no work is done already

        def seconds(plan: Plan, cell: int) -> float:
            return trials.seconds_left(replace(plan, folder=CellFolder(Path(empty) / str(cell))))

        per_run = fmean(seconds(plan, cell) for cell, plan in enumerate(runs))
        validating = 0.0
        for cell, plan in enumerate(validations, len(runs)):
            seconds(replace(plan, evaluations=()), cell)  # counts the cell's training, which `runs` have paid for
            validating += seconds(plan, cell)
    shortest, longest = (duration(validating + count * per_run) for count in (least, most))
    total = longest if shortest == longest else f"{shortest} to {longest}"
    return f"Time: about {duration(per_run)} for a run, and {total} in all, one run after another."
