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
from ablate.cell.plan import Plan, make_plan
from ablate.store.folder import CellFolder
from ablate.store.health import Fault, evaluation_faults
from ablate.store.state import read_state
from ablate.sweep.composer import Job
from ablate.sweep.hydra_jobs import HydraJobs
from ablate.sweep.launchers.in_process import InProcessLauncher, run_in_process
from ablate.sweep.pipeline import Launcher, Sweep, run_sweep
from ablate.system import signals
from ablate.system.errors import AblateError, NotFiniteError


@dataclass(frozen=True)
class Result:
    """What one cell gave."""

    folder: CellFolder
    scores: Scores | None  # None if it diverged
    faults: tuple[Fault, ...] = ()
    tokens: int = 0  # generated in its evaluations, and in the steps that it did not take from a shorter cell


class Runner:
    """The way from a question to its cells. Each records `command` as what repeats it."""

    def __init__(self, loader: ConfigLoader, job: Job, command: str) -> None:
        self._config, self._command, self._shared = job.composed, command, dict[str, Any]()
        self._context = HydraContext(loader, Callbacks(self._config))
        self._hydra_jobs = HydraJobs(self._context, self._config, run_in_process)

    def plan(self, job: Job) -> Plan:
        return make_plan(job.config, self._shared)

    def check(self, jobs: Sequence[Job]) -> None:
        """Raise if one of these could not run. Nothing is written."""
        with signals.handled(), self._launcher() as launcher:
            if (sweep := Sweep(jobs)).pending:
                launcher.check(sweep)

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Bring the jobs to their results. A cell that has diverged has its result, and is not started again."""
        plans = [self.plan(job) for job in jobs]
        wanted = {plan.folder: job for job, plan in zip(jobs, plans, strict=True) if not _has_diverged(plan)}
        try:
            if wanted:
                with self._launcher() as launcher:
                    asked = [replace(job, command=self._command) for job in wanted.values()]
                    run_sweep(asked, launcher, self._hydra_jobs, quiet=True)
        except AblateError:
            if not all(plan.is_finished() or _has_diverged(plan) for plan in plans):
                raise
        results = {plan.folder: _result(plan) for plan in {plan.folder: plan for plan in plans}.values()}
        return [results[plan.folder] for plan in plans]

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
    state = read_state(plan.folder)
    return state.state == "failed" and NotFiniteError.WORDS in (state.error or "")


def _result(plan: Plan) -> Result:
    folder = plan.folder
    tokens = _tokens(folder) if plan.config.objective.source == "rollouts" else 0
    if tokens and (shorter := folder.provenance().get("continues")):
        tokens -= _tokens(CellFolder(folder.path.with_name(shorter)))
    if _has_diverged(plan):
        return Result(folder, None, tokens=tokens)
    cells, errors = read_cells([folder])
    if not cells:
        raise AblateError(errors[0])
    benchmarks, faults = [], list(cells[0].training_faults)
    for evaluation in {repr(each.settings): each for each in plan.evaluations}.values():
        entry = folder.evaluations()[evaluation.key]
        found = verdicts(answers := read_answers(cells[0], entry))
        benchmarks.append(BenchmarkScores.of(found.correct.mean(1)[None], found.keys, found.correct.shape[1]))
        faults += evaluation_faults(entry)
        tokens += sum(row["tokens"] for rows in answers for row in rows)
    return Result(folder, Scores((plan.config.seed,), tuple(benchmarks)), tuple(dict.fromkeys(faults)), tokens)


def _tokens(folder: CellFolder) -> int:
    return sum(row["tokens"] for row in folder.metrics())
