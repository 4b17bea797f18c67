"""A sweep as Ray tasks, with one for each cell that is still to do. A lost task goes on from the shared disk."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ablate.cell.plan import Plan
from ablate.store.folder import CellFolder
from ablate.sweep.launchers.local import GRACE_SECONDS, POLL_SECONDS, checked_machine
from ablate.sweep.launchers.ray_cluster import connected
from ablate.sweep.launchers.remote import by_cell, packed, run_packed, secrets_of
from ablate.sweep.pipeline import Sweep
from ablate.system import signals
from ablate.system.errors import AblateError, first_line
from ablate.system.progress import say, warn


@dataclass
class _Task:
    """A cell's jobs, and how its attempts have gone."""

    indices: list[int]
    options: dict[str, Any]
    progress: object = None
    fruitless: int = 0  # attempts in a row that were lost before they stored anything new


class RayLauncher:
    """Runs the cells on the cluster at `address`, or on a Ray of its own. `stack` ends the connection."""

    def __init__(self, stack: ExitStack, address: str | None, cpus_per_cell: int | None, retries: int) -> None:
        self._stack, self._address, self._cpus, self._retries = stack, address, cpus_per_cell, retries
        self._asked: dict[int, dict[str, Any]] = {}  # the options of each pending job's task

    def check(self, sweep: Sweep) -> None:
        from ablate.sweep import preflight

        self._ray = self._stack.enter_context(connected(self._address))
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        is_unsaid = any(plan.config.device == "auto" for plan in sweep.pending_plans)
        if self._address and is_unsaid and not any(node.get("GPU") for node in nodes):
            raise AblateError(
                "The Ray cluster has no GPU now, and its GPU nodes may still be starting. "
                "Set device=cuda to wait for them, or device=cpu to train on CPUs."
            )
        if self._address:
            preflight.check(sweep.pending_plans, this_machine=False)
        else:
            checked_machine(sweep)
        self._asked = {index: self._options(sweep.plans[index], nodes) for index in sweep.pending}
        for cpus, gpus in dict.fromkeys((asked["num_cpus"], asked["num_gpus"]) for asked in self._asked.values()):
            if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
                lack = f"a cell needs {cpus} cores and {gpus:g} GPUs, and no node of Ray has as many"
                if not self._address:
                    raise AblateError(f"Here {lack}. Lower processes or hydra.launcher.cpus_per_cell.")
                warn(f"{lack}. It waits until one joins.")

    def launch(self, sweep: Sweep) -> None:
        ray = self._ray
        # A new process for each cell, as with the other launchers. Retries are ours, so that each is reported.
        function = ray.remote(max_calls=1, max_retries=0)(_run_task)
        secrets, tasks = secrets_of(sweep), [_Task(indices, self._asked[indices[0]]) for indices in by_cell(sweep)]

        def submit(task: _Task) -> None:
            folder = sweep.plans[task.indices[0]].folder
            task.progress, work = _progress(folder), packed(sweep, task.indices, secrets)
            with signals.deferred():  # a task that is not in `running` would never be told to stop
                running[function.options(**task.options).remote(Path.cwd(), folder.path, work, secrets)] = task

        say(f"Sending {len(tasks)} cells to Ray, and waiting for them.")
        with self._stopped_afterwards() as running:
            for task in tasks:
                sweep.start(task.indices)
                submit(task)
            while running:
                for reference in ray.wait(list(running), timeout=POLL_SECONDS)[0]:
                    if self._is_to_be_retried(sweep, task := running.pop(reference), reference):
                        submit(task)
                signals.raise_if_received()

    def _is_to_be_retried(self, sweep: Sweep, task: _Task, reference: Any) -> bool:
        """Record how a task has ended, unless it was lost and may be tried again."""
        errors, folder = self._ray.exceptions, sweep.plans[task.indices[0]].folder
        try:
            if outcomes := self._ray.get(reference):
                sweep.end(task.indices, outcomes)
                return False
            cause = "Its node told it to stop"
        except errors.RayTaskError as error:
            sweep.record_death(task.indices, f"On its Ray node: {first_line(error.cause)}.")
            return False
        except errors.OutOfMemoryError:
            sweep.record_death(task.indices, "Its Ray node ran out of memory. Raise hydra.launcher.cpus_per_cell.")
            return False
        except errors.RayError as error:
            cause = "Its process died" if isinstance(error, errors.WorkerCrashedError) else "Its Ray node was lost"
        task.fruitless = task.fruitless + 1 if _progress(folder) == task.progress else 0
        if task.fruitless > self._retries or not self._retries:
            sweep.record_death(task.indices, f"{cause}, and hydra.launcher.retries={self._retries} allows no more.")
            return False
        say(f"{sweep.heading(task.indices[0])}: {cause}. It goes on from what it has stored.")
        return True

    def _options(self, plan: Plan, nodes: Sequence[Mapping[str, float]]) -> dict[str, Any]:
        """Return the name of a cell's task, and what it asks of a node."""
        from ablate.cell.resume import choose_threads

        config = plan.config
        on_gpu = config.device == "cuda" or (config.device == "auto" and any(node.get("GPU") for node in nodes))
        if on_gpu and config.processes > 1 and config.cells_per_gpu > 1:
            raise AblateError("Ray shares a GPU only among cells of one process. Drop cells_per_gpu or processes.")
        most = max(int(node.get("CPU", 0)) for node in nodes)
        usual = config.processes * ((config.threads or 1) if on_gpu else choose_threads(plan))
        gpus = config.processes / config.cells_per_gpu if on_gpu else 0
        return {"name": plan.folder.path.name, "num_cpus": self._cpus or min(usual, most or usual), "num_gpus": gpus}

    @contextmanager
    def _stopped_afterwards(self) -> Iterator[dict[Any, _Task]]:
        """Yield a dict for running tasks. Those that are left in it are interrupted, and get some time to save."""
        running: dict[Any, _Task] = {}
        try:
            yield running
        finally:
            with signals.winding_down():
                for reference in reversed(running):  # those that wait first, or they would start in the others' places
                    self._ray.cancel(reference)
                if running:
                    late = self._ray.wait(list(running), num_returns=len(running), timeout=GRACE_SECONDS)[1]
                    for reference in late:
                        self._ray.cancel(reference, force=True)


def _progress(folder: CellFolder) -> object:
    """Return a value that changes whenever the cell stores work that a later attempt will keep."""
    kept = ("checkpoints/step-*", ".blocks/*/*.jsonl", "eval/*.jsonl", "eval_steps/*.jsonl")
    return {file for pattern in kept for file in folder.path.glob(pattern)}


def _run_task(working_folder: Path, cell: Path, work: bytes, secrets: list[str]) -> list[str] | None:
    """Run a cell on a node, and return its outcomes, or None if it was interrupted."""
    if not (working_folder.is_dir() and (working_folder / cell / "state.json").is_file()):
        raise AblateError(
            f"{working_folder / cell} is not there. All nodes must see the working folder and output_dir under the "
            "same paths, on a shared disk"
        )
    os.chdir(working_folder)
    try:
        with signals.handled():
            return run_packed(work, secrets)
    except KeyboardInterrupt:
        return None
    finally:
        signals.kill_descendants()
