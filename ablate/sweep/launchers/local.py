"""Run a sweep on this machine: several cells at once where its cores or GPUs allow."""

import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import wait
from time import monotonic

from ablate.cell.plan import Plan
from ablate.sweep.launchers.child import Child
from ablate.sweep.launchers.slots import Demand, Machine, Slots
from ablate.sweep.queue import Sweep
from ablate.system import signals
from ablate.system.errors import AblateError, report
from ablate.system.progress import say

GRACE_SECONDS = 25  # Slurm allows 30
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Hooks:
    """What Hydra does around a job."""

    environment: Mapping[str, str] = field(default_factory=dict)
    on_start: Callable[[], None] = lambda: None
    on_end: Callable[[str], None] = lambda outcome: None


def run_locally(sweep: Sweep, workers: int | None, hooks: Sequence[Hooks]) -> None:
    running: dict[int, Child] = {}
    try:
        waiting = list(sweep.pending)
        machine = _checked([sweep.plans[index] for index in waiting], hooks[waiting[0]], running) if waiting else None
        sweep.queue()
        if machine:
            demands = dict(zip(waiting, machine.demands, strict=True))
            _schedule(sweep, demands, Slots(machine, workers, hooks[waiting[0]].environment), hooks, running)
    finally:
        with signals.winding_down():
            _stop(list(running.values()))
    sweep.finish()


def _checked(plans: Sequence[Plan], hooks: Hooks, running: dict[int, Child]) -> Machine:
    """The checks need torch too, which this process does without."""
    child = running[-1] = Child(partial(_preflight, plans), environment=hooks.environment)
    while not child.ended:
        _listen([child])
    del running[-1]
    if not isinstance(child.result, Machine):
        raise SystemExit(1) if child.result == "failed" else AblateError("The checks were cut short. Run them again.")
    return child.result


def _schedule(
    sweep: Sweep, demands: Mapping[int, Demand], slots: Slots, hooks: Sequence[Hooks], running: dict[int, Child]
) -> None:
    waiting, said = list(demands), set()
    while waiting or running:
        for index in list(waiting):
            plan = sweep.plans[index]
            if any(sweep.plans[other].folder == plan.folder for other in running):
                continue
            if (environment := slots.take(index, demands[index])) is None:
                break
            if plan.folder.is_locked():  # come back to it: its owner may yet be killed
                slots.free(index)
                if index not in said:
                    said.add(index)
                    say(f"{sweep.heading(index)}: another process works on it")
                continue
            waiting.remove(index)
            say(sweep.heading(index))
            hooks[index].on_start()
            signals.hold()  # a child that is not on the list would never be told to stop
            running[index] = Child(
                partial(_cell, plan), sweep.number(index), {**hooks[index].environment, **environment}
            )
            signals.release()
        _listen(list(running.values()))
        for index, child in list(running.items()):
            if child.ended:
                del running[index]
                slots.free(index)
                if child.result == "busy":
                    waiting.append(index)
                    continue
                if child.result is None:
                    sweep.record_death(index, child.cause_of_death())
                sweep.outcomes[index] = child.result or "failed"
                hooks[index].on_end(sweep.outcomes[index])


def _listen(children: Sequence[Child]) -> None:
    alive = [child for child in children if not child.ended]
    ready = wait([child.connection for child in alive], POLL_SECONDS)
    for child in alive:
        if child.connection in ready:
            child.listen()


def _stop(children: Sequence[Child]) -> None:
    """The signal is repeated, since a child that has only just started ignores it."""
    deadline = monotonic() + GRACE_SECONDS
    while not all(child.ended for child in children):
        for child in children:
            child.send(signal.SIGTERM if monotonic() < deadline else signal.SIGKILL)
        _listen(children)


def _preflight(plans: Sequence[Plan]) -> Machine | str:
    from ablate.cell.resume import choose_threads
    from ablate.models.device import capacity, choose_device
    from ablate.sweep import preflight

    try:
        preflight.check(plans)
        demands = []
        for plan in plans:
            count, on_gpus = plan.config.processes, choose_device(plan.config.device).type == "cuda"
            demands.append(Demand(count * choose_threads(plan), count if on_gpus else 0))
        return Machine(*capacity(), demands)
    except Exception as error:
        report(error)
        return "failed"


def _cell(plan: Plan) -> str:
    from ablate.cell.run import run_cell

    return run_cell(plan, wait=False)
