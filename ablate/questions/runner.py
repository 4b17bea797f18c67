"""Runs the cells that a question asks for, with the command's launcher, and reads their results back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hydra.core.config_loader import ConfigLoader

from ablate.analysis.reading.outcomes import Outcome, read_outcome
from ablate.cell.plan import Plan
from ablate.cell.planning import make_plan, make_plans
from ablate.evaluation.spec import Evaluation
from ablate.internals.of_hydra import Callbacks
from ablate.questions.timing import measured_time
from ablate.store.folder import CellFolder
from ablate.store.questions import QuestionRecord
from ablate.store.state import read_state
from ablate.sweep.compose import Command
from ablate.sweep.composer import Job
from ablate.sweep.launch import JobCallbacks, launcher_of
from ablate.sweep.pipeline import Sweep, run_sweep
from ablate.system import signals
from ablate.system.errors import AblateError
from ablate.system.progress import say


@dataclass(frozen=True)
class Result:
    """What one cell gave on the evaluations that were asked of it."""

    folder: CellFolder
    outcome: Outcome


class Runner:
    """The way from a question to its cells. Each records `command` as what repeats it.

    All its plans come from one reading of the model and the data, however long the question takes.
    """

    def __init__(self, loader: ConfigLoader, job: Job, command: str, record: QuestionRecord | None) -> None:
        """`record` is told of each cell. It is None if the question is only planned."""
        self._command, self._record = command, record
        self._callbacks = Callbacks(job.composed)
        self._launcher = partial(launcher_of, Command(loader, job.composed), self._callbacks)
        self._snapshot: dict[str, Any] = {}
        self._tokens: dict[tuple[CellFolder, str | None], int] = {}  # by cell and evaluation, or None for training

    @property
    def tokens(self) -> int:
        """The tokens that the cells so far have generated. Steps that a cell took from another count once."""
        return sum(self._tokens.values())

    def plan(self, job: Job) -> Plan:
        return make_plan(job.config, self._snapshot)

    def pin(self, name: str, value: Any) -> Any:
        """Return `value`, or what this question had under that name before it was interrupted. It must be JSON data."""
        return self._record.pin(name, value) if self._record else value

    def check(self, jobs: Sequence[Job]) -> None:
        """Raise if one of these could not run. Nothing is written."""
        with signals.handled(), self._launcher() as launcher:
            if (sweep := Sweep(jobs, plans=self._plans(jobs))).pending:
                launcher.check(sweep)

    def say_time(self, jobs: Sequence[Job], least: int, most: int, validations: Sequence[Job] = ()) -> None:
        """Print the time of `least` to `most` runs like `jobs`, and of evaluating `validations` besides."""
        if jobs[0].runs_elsewhere:
            say("Time: --plan measures it on one of the cluster's nodes, without hydra/launcher.")
        elif self._record:
            say("Time: the same command with --plan measures it, and `python -m ablate status` shows the progress.")
        else:
            say(measured_time(self._plans(jobs), least, most, [self.plan(job) for job in validations]))

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Bring the jobs to their results. A cell that has diverged has its result, and is not started again."""
        return self.run_together([[job] for job in jobs])

    def run_together(self, groups: Sequence[Sequence[Job]]) -> list[Result]:
        """Return one result for each group of jobs of one cell. Its score is the mean of all their evaluations."""
        planned = [[(job, self.plan(job)) for job in group] for group in groups]
        distinct = {_request(plan): (job, plan) for group in planned for job, plan in group}.values()
        if self._record:
            self._record.add_cells(plan.folder for _, plan in distinct)
        wanted = [replace(job, command=self._command) for job, plan in distinct if not _has_diverged(plan)]
        try:
            if wanted:
                with self._launcher() as launcher:
                    run_sweep(wanted, launcher, JobCallbacks(self._callbacks), quiet=True, plans=self._plans(wanted))
        except AblateError:
            if not all(plan.is_finished() or _has_diverged(plan) for _, plan in distinct):
                raise
        return [self._result([plan for _, plan in group]) for group in planned]

    def _plans(self, jobs: Sequence[Job]) -> list[Plan]:
        return make_plans([job.config for job in jobs], self._command, self._snapshot)

    def _result(self, plans: Sequence[Plan]) -> Result:
        folder = plans[0].folder
        keys = [evaluation.key for plan in plans for evaluation in distinct_evaluations(plan)]
        outcome = read_outcome(folder, keys)
        self._tokens[folder, None] = outcome.training_tokens - outcome.copied_tokens
        for key, evaluated in zip(keys, outcome.evaluations, strict=False):  # a diverged cell has no evaluations
            self._tokens[folder, key] = evaluated.tokens
        return Result(folder, outcome)


def _has_diverged(plan: Plan) -> bool:
    return read_state(plan.folder).diverged


def distinct_evaluations(plan: Plan) -> list[Evaluation]:
    """Return a plan's evaluations. Two that differ only in their names, as toy and toy_greedy can, count once."""
    return list({repr(evaluation.settings): evaluation for evaluation in plan.evaluations}.values())


def _request(plan: Plan) -> tuple[CellFolder, tuple[str, ...]]:
    """Return what tells one job's work from another's. Two recipes may share a cell, and differ in their test."""
    return plan.folder, tuple(evaluation.key for evaluation in (*plan.evaluations, *plan.step_evaluations))
