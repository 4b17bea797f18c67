"""The stages that every sweep goes through, whatever its launcher. One cell alone is a sweep too."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Protocol

from ablate.cell.plan import Plan
from ablate.cell.planning import check_reward_inputs, make_plans
from ablate.cell.regrade import has_errors, is_outdated, record_overlap, regrade, retry_errors
from ablate.cell.shared_steps import trunks
from ablate.store.folder import CellFolder
from ablate.store.health import health
from ablate.store.outdated import check_not_outdated
from ablate.store.rescue import fork_command
from ablate.store.state import OPEN, read_state, update_state
from ablate.sweep.composer import Job
from ablate.sweep.summary import show_summary
from ablate.sweep.warnings import sweep_warnings
from ablate.system import signals
from ablate.system.claims import BusyError
from ablate.system.errors import AblateError, report
from ablate.system.progress import say, warn
from ablate.tracking import event_files

SECONDS_TO_EXIT = 5  # that a dying process is given to let go of its cell


class Launcher(Protocol):
    """Where a sweep's cells run. A launcher is only called if some cell is still to do."""

    def check(self, sweep: "Sweep") -> None:
        """Raise if a pending cell could not run there. Nothing has been written yet."""
        ...

    def launch(self, sweep: "Sweep") -> None:
        """Run the pending cells, wait for them, and tell the sweep as each starts, ends or dies."""
        ...


class Callbacks(Protocol):
    """Who is told as each job is handed over to run, and as it ends."""

    def on_start(self, job: Job) -> None: ...

    def on_end(self, job: Job, plan: Plan, outcome: str) -> None: ...


def run_sweep(
    jobs: Sequence[Job],
    launcher: Launcher,
    callbacks: Callbacks | None = None,
    quiet: bool = False,
    plans: list[Plan] | None = None,
) -> list[Plan]:
    """Take composed jobs through check → queue → launch → summary. Return their plans, or raise if a cell failed.

    With `quiet` there is no summary and no word of finished cells, since the sweep is only a part of a question.
    A question also brings the jobs' `plans`, so that all its sweeps have one version of the code and the data.
    """
    with signals.handled():
        sweep = Sweep(jobs, callbacks, plans)
        if sweep.pending:
            launcher.check(sweep)
        sweep.queue(quiet)
        for paused in trunks(sweep.pending_plans):
            launcher.launch(Trunk(sweep, paused))
        if sweep.pending:
            launcher.launch(sweep)
        sweep.summarise(quiet)
    return sweep.plans


class Sweep:
    """The plan of each job, and which of them are still to do. Making one checks the data, and writes nothing."""

    def __init__(
        self, jobs: Sequence[Job], callbacks: Callbacks | None = None, plans: list[Plan] | None = None
    ) -> None:
        self.jobs, self.plans = jobs, plans or make_plans([job.config for job in jobs], jobs[0].command)
        for plan in self.plans:
            plan.folder.check_format()
            check_not_outdated(plan.folder)
        check_reward_inputs(self.plans)
        if any(plan.config.tensorboard for plan in self.plans):
            event_files.check_installed()
        self.pending = [index for index, plan in enumerate(self.plans) if not plan.is_finished()]
        self.pending_plans = [self.plans[index] for index in self.pending]
        self._callbacks, self._outcomes, self._deaths = callbacks, dict[int, str](), dict[int, str]()

    def number(self, index: int) -> str:
        return f"[{index + 1}/{len(self.plans)}] "

    def heading(self, index: int) -> str:
        return f"{self.number(index)}{self.plans[index].folder.path}"

    def queue(self, quiet: bool = False) -> None:
        """Print the warnings, redo older and failed verdicts, and note in each cell's folder what is asked of it."""
        for warning in sweep_warnings(self.plans):
            warn(warning)
        by_folder: dict[CellFolder, list[Plan]] = defaultdict(list)
        for index, plan in enumerate(self.plans):
            by_folder[plan.folder].append(plan)
            if not quiet and index not in self.pending:
                say(f"{self.heading(index)}: finished already, skipped")
        unfinished = {self.plans[index].folder for index in self.pending}
        for folder, plans in by_folder.items():
            if is_outdated(folder):
                changed = sum(change.verdicts for change in regrade(folder))
                say(f"{folder.path} was graded again, by the newer grader: {changed} verdicts changed")
            for plan in plans:
                with suppress(BusyError):
                    record_overlap(plan)
            for plan in filter(has_errors, plans):
                with suppress(BusyError):
                    errors, left = retry_errors(plan)
                    say(f"{folder.path}: {errors} answers with errors were graded again, and {left} still fail")
            if folder in unfinished or read_state(folder).state == "queued":
                with suppress(BusyError), folder.locked(wait=False):
                    _write_queued_state(folder, plans)
            if folder not in unfinished and plans[0].config.tensorboard:
                with suppress(BusyError), folder.locked(wait=False):
                    event_files.write_events(folder)

    def start(self, indices: Sequence[int]) -> None:
        """Note that these jobs are handed over to run."""
        for index in indices:
            if self._callbacks:
                self._callbacks.on_start(self.jobs[index])

    def end(self, indices: Sequence[int], outcomes: Sequence[str]) -> None:
        """Note how these jobs of one cell have ended, and tell its health, which a job's log would hide."""
        plans = [self.plans[index] for index in indices]
        if "done" in outcomes or ("failed" in outcomes and read_state(plans[0].folder).diverged):
            _tell_health(plans)
        for index, outcome in zip(indices, outcomes, strict=True):
            self._outcomes[index] = outcome
            if self._callbacks:
                self._callbacks.on_end(self.jobs[index], self.plans[index], outcome)

    def record_death(self, indices: Sequence[int], cause: str) -> None:
        """Report and record the failure of a cell's jobs, whose process died before it could do so."""
        folder = self.plans[indices[0]].folder
        report(AblateError(f"{folder.path.name}: {cause}"))
        self._deaths |= dict.fromkeys(indices, cause)
        deadline = time.monotonic() + SECONDS_TO_EXIT
        while folder.is_locked() and time.monotonic() < deadline:  # Ray reports a death before the process has gone
            time.sleep(0.1)
        with suppress(BusyError, OSError), folder.locked(wait=False):
            update_state(folder, state="failed", error=cause)
        self.end(indices, ["failed"] * len(indices))

    def summarise(self, quiet: bool = False) -> None:
        """Show the sweep's tables, and then raise if any cell is unfinished."""
        unfinished = [index for index in self.pending if self._outcomes.get(index) != "done"]
        try:
            if not quiet:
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
                cause = self._deaths.get(index) or read_state(folder).error or self._outcomes.get(index, "not finished")
                lines.append(f"  {folder.path.name}: {cause.splitlines()[0]}{trace}")
            advice = "The same command goes on with these, and keeps the others."
            if all(read_state(self.plans[index].folder).diverged for index in unfinished):
                advice = "A divergence is a result, which `python -m ablate report` counts."
            raise AblateError("\n".join([*lines, advice]))


class Trunk(Sweep):
    """Some of a sweep's cells, which train once the first steps that others share, and then pause.

    If one of them fails, the sweep's cells go on from what there is, and so each meets that failure itself.
    """

    def __init__(self, sweep: Sweep, paused: Mapping[int, Plan]) -> None:
        """`paused` has the plans that pause, by their place among the sweep's pending ones."""
        by_index = {sweep.pending[place]: plan for place, plan in paused.items()}
        self.jobs, self.plans = sweep.jobs, [by_index.get(index, plan) for index, plan in enumerate(sweep.plans)]
        self.pending, self.pending_plans = list(by_index), list(by_index.values())
        self._callbacks, self._deaths = None, {}

    def heading(self, index: int) -> str:
        return f"{super().heading(index)}, to step {max(self.plans[index].branching_steps)}, which other cells share"

    def end(self, indices: Sequence[int], outcomes: Sequence[str]) -> None:
        """Do nothing, since these jobs end with the sweep's own."""


def _tell_health(plans: Sequence[Plan]) -> None:
    """Warn of a cell's collapse, and of the faults of its training and of the evaluations that these plans ask for."""
    folder, keys = plans[0].folder, {evaluation.key for plan in plans for evaluation in plan.evaluations}
    entries = [entry for key, entry in folder.evaluations().items() if key in keys]
    found = health(folder.metrics(), plans[0].identity, entries, read_state(folder).diverged, plans[0].config.data.name)
    if found.collapse:
        warn(f"{folder.path.name} {found.collapse.text}. That is a result. A lower train.learning_rate may prevent it.")
        if command := fork_command(folder, found.collapse):
            say(f"To go back to before that, add a lower train.learning_rate or another change to:\n  {command}")
    for fault in found.faults:
        warn(f"{folder.path.name} {fault.text}. {fault.fix}")


def _write_queued_state(folder: CellFolder, plans: Sequence[Plan]) -> None:
    config, state = plans[0].config, read_state(folder).state
    if state not in OPEN:
        state = "done" if all(plan.has_results() for plan in plans) else "queued"
    labels = {"model": config.model.name, "objective": config.variant, "seed": config.seed}
    wanted = {evaluation.key: evaluation.answers for plan in plans for evaluation in plan.evaluations}
    facts = {"identity": plans[0].identity, "data": asdict(config.data), "inputs": plans[0].inputs}
    facts |= {"config": asdict(config)} if config.then or config.anneal else {}  # it names the stages
    queued_as = {} if folder.provenance() else facts
    update_state(folder, state=state, steps=plans[0].steps, wanted=wanted, queued_as=queued_as, **labels)
