"""The stages that every sweep goes through, whatever its launcher. One cell alone is a sweep too."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from hydra.core.utils import JobReturn, JobStatus

from ablate.cell.plan import Plan, check_reward_inputs, make_plans
from ablate.cell.regrade import has_errors, is_outdated, regrade, retry_errors
from ablate.store.folder import CellFolder
from ablate.store.lock import BusyError
from ablate.store.state import OPEN, read_state, update_state
from ablate.sweep.compose import Job
from ablate.sweep.summary import show_summary
from ablate.sweep.warnings import sweep_warnings
from ablate.system import signals
from ablate.system.errors import AblateError, report
from ablate.system.progress import say, warn


class Launcher(Protocol):
    """Where a sweep's cells run. A launcher is only called if some cell is still to do."""

    def check(self, sweep: "Sweep") -> None:
        """Raise if a pending cell could not run there. Nothing has been written yet."""
        ...

    def launch(self, sweep: "Sweep") -> None:
        """Run the pending cells, wait for them, and fill in `sweep.outcomes`."""
        ...


def run_sweep(jobs: Sequence[Job], launcher: Launcher) -> list[Plan]:
    """Take composed jobs through check → queue → launch → summary. Return their plans, or raise if a cell failed."""
    with signals.handled():
        sweep = Sweep(jobs)
        if sweep.pending:
            launcher.check(sweep)
        sweep.queue()
        if sweep.pending:
            launcher.launch(sweep)
        sweep.summarise()
    return sweep.plans


def job_returns(jobs: Sequence[Job], plans: Sequence[Plan]) -> list[JobReturn]:
    """Return what a Hydra launcher owes its sweeper for a sweep that has succeeded."""
    pairs = zip(jobs, plans, strict=True)
    return [JobReturn(cfg=job.composed, status=JobStatus.COMPLETED, _return_value=plan) for job, plan in pairs]


class Sweep:
    """The plan of each job, and which of them are still to do. Making one checks the data, and writes nothing."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, self.plans = jobs, make_plans([job.config for job in jobs])
        for plan in self.plans:
            plan.folder.check_format()
        check_reward_inputs(self.plans)
        self.pending = [index for index, plan in enumerate(self.plans) if not plan.is_finished()]
        self.pending_plans = [self.plans[index] for index in self.pending]
        self.outcomes: dict[int, str] = {}

    def number(self, index: int) -> str:
        return f"[{index + 1}/{len(self.plans)}] "

    def heading(self, index: int) -> str:
        return f"{self.number(index)}{self.plans[index].folder.path}"

    def queue(self) -> None:
        """Print the warnings, redo older and failed verdicts, and note in each cell's folder what is asked of it."""
        for warning in sweep_warnings(self.plans):
            warn(warning)
        by_folder: dict[CellFolder, list[Plan]] = defaultdict(list)
        for index, plan in enumerate(self.plans):
            by_folder[plan.folder].append(plan)
            if index not in self.pending:
                say(f"{self.heading(index)}: finished already, skipped")
        unfinished = {self.plans[index].folder for index in self.pending}
        for folder, plans in by_folder.items():
            if is_outdated(folder):
                changed = sum(change.verdicts for change in regrade(folder))
                say(f"{folder.path} was graded again, by the newer grader: {changed} verdicts changed")
            for plan in filter(has_errors, plans):
                with suppress(BusyError):
                    errors, left = retry_errors(plan)
                    say(f"{folder.path}: {errors} answers with errors were graded again, and {left} still fail")
            if folder in unfinished or read_state(folder).state == "queued":
                with suppress(BusyError), folder.locked(wait=False):
                    _write_queued_state(folder, plans)

    def record_death(self, index: int, cause: str) -> None:
        """Report and record the failure of a cell whose process died before it could do so."""
        folder = self.plans[index].folder
        report(AblateError(f"{folder.path.name}: {cause}"))
        with suppress(BusyError, OSError), folder.locked(wait=False):
            update_state(folder, state="failed", error=cause)

    def summarise(self) -> None:
        """Show the sweep's tables, and then raise if any cell is unfinished."""
        unfinished = [index for index in self.pending if self.outcomes.get(index) != "done"]
        try:
            show_summary(self.plans)
        except OSError as error:
            if not unfinished:
                raise
            report(error)
        if unfinished:
            lines = [f"{len(unfinished)} of {len(self.plans)} cells failed or were stopped:"]
            for index in unfinished:
                folder = self.plans[index].folder
                trace = f" (traceback: {file})" if (file := folder.path / "error.txt").exists() else ""
                cause = read_state(folder).error or self.outcomes.get(index, "not finished")
                lines.append(f"  {folder.path.name}: {cause.splitlines()[0]}{trace}")
            raise AblateError("\n".join([*lines, "The same command goes on with these, and keeps the others."]))


def _write_queued_state(folder: CellFolder, plans: Sequence[Plan]) -> None:
    config, state = plans[0].config, read_state(folder).state
    if state not in OPEN:
        state = "done" if all(plan.has_results() for plan in plans) else "queued"
    labels = {"model": config.model.name, "objective": config.variant, "seed": config.seed}
    wanted = {evaluation.key: evaluation.answers for plan in plans for evaluation in plan.evaluations}
    update_state(folder, state=state, steps=plans[0].steps, wanted=wanted, **labels)
