"""Running one function on all ranks of a cell. Either torchrun has started them, or rank 0 starts the others."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from typing import TypeVar

import torch.distributed as dist

from ablate.cell.plan import Plan
from ablate.cell.resume import choose_threads
from ablate.cell.runtime import Runtime, open_runtime
from ablate.models.device import explained_memory_errors, using_threads
from ablate.system import signals
from ablate.system.distributed import World
from ablate.system.errors import LostProcessError, LostRankError
from ablate.system.subprocess import Subprocess

DYING_SECONDS = 10  # a dying process closes its sockets before its parent can learn how it ended

T = TypeVar("T")


def run_on_all_ranks(work: Callable[[Runtime], T], plan: Plan, world: World | None = None) -> T:
    """Load the cell on each rank, call `work` there, and return rank 0's result. `world` is torchrun's, if any."""
    with ExitStack() as stack:
        world = world or stack.enter_context(_spawned_world(plan.config.processes))
        job = work, plan, choose_threads(plan)
        world.from_main(lambda: job)
        return _run(*job, world)


def _run(work: Callable[[Runtime], T], plan: Plan, threads: int, world: World) -> T:
    with using_threads(threads), explained_memory_errors(), open_runtime(plan, world) as runtime:
        return work(runtime)


@contextmanager
def as_main_rank(world: World, store: dist.Store | None = None) -> Iterator[None]:
    """Join the world as rank 0. If the block succeeds, the other ranks then end successfully too."""
    with world.joined(store):
        yield
        world.from_main(lambda: None)


def as_other_rank(world: World, store: dist.Store | None = None) -> None:
    """Join the world, and do this rank's part of each cell that rank 0 starts. Rank 0 reports every failure."""
    signals.ignore()  # they are for rank 0, which saves the cell and then leaves
    with suppress(LostProcessError, signals.Interrupted), world.joined(store):
        try:
            while job := world.from_main(lambda: None):
                _run(*job, world)
            return
        except Exception as error:
            world.report_failure(error)
    sys.exit(1)


def serve(connection: Connection) -> None:
    world, file = connection.recv()
    connection.send("ready")
    as_other_rank(world, dist.FileStore(file, world.size))


@contextmanager
def _spawned_world(size: int) -> Iterator[World]:
    """Start the other ranks on this machine, and yield the world as rank 0 sees it."""
    world = World(0, size, 0)
    if size == 1:
        yield world
        return
    if sys.platform == "linux":
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo")
    with ExitStack() as stack:
        file, others = f"{stack.enter_context(TemporaryDirectory(prefix='ablate-store-'))}/store", []
        for rank in range(1, size):
            others.append(other := Subprocess(f"Rank {rank} of the cell", __name__, private_tmp=True))
            stack.callback(other.stop)
            other.send((World(rank, size, rank), file))
        for other in others:
            other.receive()  # joining cannot be interrupted, and would wait for a dead rank
        with as_main_rank(world, dist.FileStore(file, size)), _watched(others):
            yield world
        for other in others:
            with suppress(LostProcessError):
                other.receive()  # wait for its end


@contextmanager
def _watched(others: Sequence[Subprocess]) -> Iterator[None]:
    """Interrupt rank 0 as soon as another rank dies, not only at its next collective."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            if any(other.has_ended() for other in others):
                if signals.are_handled():
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        try:
            yield
        finally:
            with signals.winding_down():
                done.set()
                watcher.join()
    except (signals.Interrupted, LostProcessError) as error:
        if dead := _first_dead(others, DYING_SECONDS if isinstance(error, LostRankError) else 0):
            signals.forget(signal.SIGUSR1)
            raise dead.exit_error() from error
        raise


def _first_dead(others: Sequence[Subprocess], seconds: float) -> Subprocess | None:
    """Return a rank that has ended, or that does so within `seconds`."""
    deadline = time.monotonic() + seconds
    with signals.winding_down():
        while not (dead := [other for other in others if other.has_ended()]) and time.monotonic() < deadline:
            time.sleep(0.01)
    return dead[0] if dead else None
