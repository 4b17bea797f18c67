"""Runs the cells that a question asks for, with the command's launcher, and reads their results back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.types import HydraContext

from ablate.analysis.inference.intervals import BenchmarkScores, Scores
from ablate.analysis.reading.cells import read_cells
from ablate.analysis.reading.verdicts import read_answers, verdicts
from ablate.cell.plan import Plan, make_plan, make_plans
from ablate.evaluation.spec import Evaluation
from ablate.questions.timing import measured_time
from ablate.store.folder import CellFolder
from ablate.store.health import Fault, evaluation_faults
from ablate.store.questions import QuestionRecord
from ablate.store.state import read_state
from ablate.sweep.composer import Job
from ablate.sweep.hydra_jobs import HydraJobs
from ablate.sweep.launchers.in_process import InProcessLauncher, run_in_process
from ablate.sweep.pipeline import Launcher, Sweep, run_sweep
from ablate.system import signals
from ablate.system.errors import AblateError
from ablate.system.progress import say


@dataclass(frozen=True)
class Result:
    """What one cell gave on the evaluations that were asked of it."""

    folder: CellFolder
    scores: Scores | None  # None if it diverged
    faults: tuple[Fault, ...] = ()

    @property
    def has_collapsed(self) -> bool:
        return self.scores is None

    @property
    def surviving_scores(self) -> Scores | None:
        """Its scores, unless it collapsed or diverged."""
        return None if self.has_collapsed else self.scores


class Runner:
    """The way from a question to its cells. Each records `command` as what repeats it.

    All its plans come from one reading of the model and the data, however long the question takes.
    """

    def __init__(self, loader: ConfigLoader, job: Job, command: str, record: QuestionRecord | None) -> None:
        """`record` is told of each cell. It is None if the question is only planned."""
        self._config, self._command, self._record = job.composed, command, record
        self._context = HydraContext(loader, Callbacks(self._config))
        self._hydra_jobs = HydraJobs(self._context, self._config, run_in_process)
        self._snapshot: dict[str, Any] = {}
        self._tokens: dict[tuple[CellFolder, str | None], int] = {}  # by cell and evaluation, or None for training

    @property
    def tokens(self) -> int:
        """The tokens that the cells so far have generated. Steps that a cell took from a shorter one count once."""
        return sum(self._tokens.values())

    def plan(self, job: Job) -> Plan:
        return make_plan(job.config, self._snapshot)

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
                    run_sweep(wanted, launcher, self._hydra_jobs, quiet=True, plans=self._plans(wanted))
        except AblateError:
            if not all(plan.is_finished() or _has_diverged(plan) for _, plan in distinct):
                raise
        return [self._result([plan for _, plan in group]) for group in planned]

    def _plans(self, jobs: Sequence[Job]) -> list[Plan]:
        return make_plans([job.config for job in jobs], self._command, self._snapshot)

    def _result(self, plans: Sequence[Plan]) -> Result:
        folder = plans[0].folder
        if plans[0].config.objective.source == "rollouts":
            shorter = folder.provenance().get("continues")
            copied = _training_tokens(CellFolder(folder.path.with_name(shorter))) if shorter else 0
            self._tokens[folder, None] = _training_tokens(folder) - copied
        if _has_diverged(plans[0]):
            return Result(folder, None)
        cells, errors = read_cells([folder])
        if not cells:
            raise AblateError(errors[0])
        benchmarks, faults = [], list(cells[0].training_faults)
        for evaluation in (evaluation for plan in plans for evaluation in distinct_evaluations(plan)):
            entry = folder.evaluations()[evaluation.key]
            found = verdicts(answers := read_answers(cells[0], entry))
            benchmarks.append(BenchmarkScores.of(found.correct.mean(1)[None], found.keys, found.correct.shape[1]))
            faults += evaluation_faults(entry)
            self._tokens[folder, evaluation.key] = sum(row["tokens"] for rows in answers for row in rows)
        return Result(folder, Scores((plans[0].config.seed,), tuple(benchmarks)), tuple(dict.fromkeys(faults)))

    @contextmanager
    def _launcher(self) -> Iterator[Launcher]:
        plugin: Any = Plugins.instance().instantiate_launcher(self._context, run_in_process, self._config)
        with ExitStack() as stack:
            if hasattr(plugin, "for_cells"):
                yield plugin.for_cells(stack)
            elif type(plugin).__name__ == "BasicLauncher":
                yield InProcessLauncher(None)
            else:
                raise AblateError(
                    "A question needs one of ablate's launchers. Drop hydra/launcher, or give slurm or ray."
                )


def _has_diverged(plan: Plan) -> bool:
    return read_state(plan.folder).diverged


def distinct_evaluations(plan: Plan) -> list[Evaluation]:
    """Return a plan's evaluations. Two that differ only in their names, as toy and toy_greedy can, count once."""
    return list({repr(evaluation.settings): evaluation for evaluation in plan.evaluations}.values())


def _request(plan: Plan) -> tuple[CellFolder, tuple[str, ...]]:
    """Return what tells one job's work from another's. Two recipes may share a cell, and differ in their test."""
    return plan.folder, tuple(evaluation.key for evaluation in (*plan.evaluations, *plan.step_evaluations))


def _training_tokens(folder: CellFolder) -> int:
    return sum(row["tokens"] for row in folder.metrics())
