"""A set of cells: what is still to do, and how it ended. One cell alone is a sweep too."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ablate.cell.plan import Plan, make_plans
from ablate.cell.regrade import is_outdated, regrade
from ablate.config.schema import Config
from ablate.store.folder import CellFolder
from ablate.store.lock import BusyError
from ablate.store.state import OPEN, read_state, update_state
from ablate.sweep.summary import show_summary
from ablate.sweep.warnings import cautions
from ablate.system.errors import AblateError, report
from ablate.system.progress import say, warn


class Sweep:
    def __init__(self, configs: Sequence[Config]) -> None:
        """Raises on bad settings or data in any of the cells. Writes nothing."""
        if not configs:
            raise AblateError("The sweep has no cells. Give each swept key at least one value.")
        self.plans = make_plans(configs)
        for plan in self.plans:
            plan.folder.check_format()
        self.pending = [index for index, plan in enumerate(self.plans) if not plan.is_finished()]
        self.outcomes: dict[int, str] = {}

    def number(self, index: int) -> str:
        return f"[{index + 1}/{len(self.plans)}] "

    def heading(self, index: int) -> str:
        return f"{self.number(index)}{self.plans[index].folder.path}"

    def queue(self) -> None:
        """Once all checks have passed: note in each folder what is asked of it."""
        for caution in cautions(self.plans):
            warn(caution)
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
            if folder in unfinished or read_state(folder).state == "queued":
                with suppress(BusyError), folder.locked(wait=False):
                    _note(folder, plans)

    def run_here(self, index: int) -> None:
        """In this process, after any other that works on the cell."""
        from ablate.cell.run import run_cell  # brings torch, which a finished sweep does without

        say(self.heading(index))
        self.outcomes[index] = run_cell(self.plans[index], wait=True)

    def record_death(self, index: int, cause: str) -> None:
        """For a cell whose process could not speak for itself."""
        folder = self.plans[index].folder
        report(AblateError(f"{folder.path.name}: {cause}"))
        with suppress(BusyError, OSError), folder.locked(wait=False):
            update_state(folder, state="failed", error=cause)

    def finish(self) -> None:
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


def _note(folder: CellFolder, plans: Sequence[Plan]) -> None:
    config, state = plans[0].config, read_state(folder).state
    if state not in OPEN:
        state = "done" if all(plan.has_results() for plan in plans) else "queued"
    labels = {"model": config.model.name, "objective": config.variant, "seed": config.seed}
    wanted = {evaluation.key: evaluation.answers for plan in plans for evaluation in plan.evaluations}
    update_state(folder, state=state, steps=plans[0].steps, wanted=wanted, **labels)
