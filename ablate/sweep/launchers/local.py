"""Run a sweep on this machine: each cell in a process of its own, and as many at once as there is room for."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from multiprocessing.connection import wait
from time import monotonic

from ablate.cell.plan import Plan
from ablate.sweep.launchers.forked import ForkedProcess
from ablate.sweep.launchers.slots import Demand, Machine, Slots
from ablate.sweep.pipeline import Sweep
from ablate.system import signals
from ablate.system.errors import AblateError, portable
from ablate.system.progress import say

GRACE_SECONDS = 25  # Slurm allows 30
POLL_SECONDS = 0.5


class LocalLauncher:
    """Runs `workers` cells at once, or as many as fit."""

    _machine: Machine
    _demands: dict[int, Demand]  # of each pending job

    def __init__(self, workers: int | None) -> None:
        self._workers = workers

    def check(self, sweep: Sweep) -> None:
        self._machine = checked_machine(sweep)
        self._demands = dict(zip(sweep.pending, self._machine.demands, strict=True))

    def launch(self, sweep: Sweep) -> None:
        slots = Slots(self._machine, self._workers, sweep.jobs[sweep.pending[0]].environment)
        waiting, announced = list(sweep.pending), set()
        finished: list[Plan] = []
        with _stopped_afterwards() as running:
            while waiting or running:
                for index in list(waiting):
                    folder = sweep.plans[index].folder
                    if any(_is_better_later(sweep.plans[index], sweep.plans[other], finished) for other in running):
                        continue
                    if (environment := slots.take(index, self._demands[index])) is None:
                        break
                    if not folder.is_locked():
                        waiting.remove(index)
                        self._start(sweep, index, environment, running)
                        continue
                    slots.free(index)  # come back to it: its owner may yet be killed
                    if index not in announced:
                        announced.add(index)
                        say(f"{sweep.heading(index)}: another process works on it")
                _listen(list(running.values()))
                for index in [index for index, process in running.items() if process.ended]:
                    slots.free(index)
                    if (process := running.pop(index)).result == "busy":
                        waiting.append(index)
                    else:
                        self._end(sweep, index, process)
                        finished.append(sweep.plans[index])

    def _start(self, sweep: Sweep, index: int, gpus: dict[str, str], running: dict[int, ForkedProcess]) -> None:
        say(sweep.heading(index))
        sweep.start([index])
        task = partial(_run_cell, sweep.plans[index])
        with signals.deferred():  # a process that is not in `running` would never be told to stop
            running[index] = ForkedProcess(task, sweep.number(index), sweep.jobs[index].environment | gpus)

    def _end(self, sweep: Sweep, index: int, process: ForkedProcess) -> None:
        if process.result is None:
            fix = " If so, lower hydra.launcher.workers." if "memory" in process.exit_reason else ""
            sweep.record_death([index], f"The cell's process {process.exit_reason}.{fix}")
        else:
            sweep.end([index], [process.result])


def checked_machine(sweep: Sweep) -> Machine:
    """Run the sweep's checks in a process of their own. They need torch, and would keep a hold on the GPU."""
    with _stopped_afterwards() as running:
        environment = sweep.jobs[sweep.pending[0]].environment
        process = running[0] = ForkedProcess(partial(_preflight, sweep.pending_plans), "", environment)
        while not process.ended:
            _listen([process])
    if isinstance(process.result, Exception):
        raise process.result
    if not isinstance(process.result, Machine):
        raise AblateError("The checks were cut short. Run them again.")
    return process.result


def _is_better_later(plan: Plan, running: Plan, finished: Sequence[Plan]) -> bool:
    """Return whether a cell should wait for a running one: it is the same, or is the first to give answers for both."""

    def shares_answers(other: Plan) -> bool:
        is_twin = not plan.trains and plan.is_twin_of(other.identity)
        return is_twin and any(plan.is_seedless(each) and each in other.evaluations for each in plan.evaluations)

    return plan.folder == running.folder or (shares_answers(running) and not any(map(shares_answers, finished)))


@contextmanager
def _stopped_afterwards() -> Iterator[dict[int, ForkedProcess]]:
    """Yield a dict for running processes, and stop all that are left in it when the block ends."""
    running: dict[int, ForkedProcess] = {}
    try:
        yield running
    finally:
        with signals.winding_down():
            deadline = monotonic() + GRACE_SECONDS
            while alive := [process for process in running.values() if not process.ended]:
                for process in alive:  # again and again, since a process that has only just started ignores it
                    process.send_signal(signal.SIGTERM if monotonic() < deadline else signal.SIGKILL)
                _listen(alive)


def _listen(processes: Sequence[ForkedProcess]) -> None:
    """Wait briefly for messages from the processes, and take those that come."""
    ready = wait([process.connection for process in processes], POLL_SECONDS)
    for process in processes:
        if process.connection in ready:
            process.listen()


def _preflight(plans: Sequence[Plan]) -> Machine | Exception:
    from ablate.cell.resume import choose_threads
    from ablate.models.device import capacity, choose_device, free_memory
    from ablate.sweep import preflight
    from ablate.sweep.costs.estimates import estimate

    try:
        preflight.check(plans)
        (cores, gpus), demands = capacity(), []
        for plan in plans:
            count, threads = plan.config.processes, plan.config.processes * choose_threads(plan)
            if choose_device(plan.config.device).type == "cuda":
                demands.append(Demand(threads, count, gpu_share=Fraction(1, plan.config.cells_per_gpu)))
            else:  # a cell that takes all the cores runs alone anyway
                demands.append(Demand(threads, 0, count * estimate(plan).memory if threads < cores else 0))
        return Machine(cores, gpus, demands, free_memory())
    except Exception as error:
        return portable(error)


def _run_cell(plan: Plan) -> str:
    from ablate.cell.run import run_cell

    return run_cell(plan, wait=False)
