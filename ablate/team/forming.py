"""How a team comes together: a launcher starts all its processes, or the leader starts its own helpers."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory

import torch.distributed as dist

from ablate.system import signals
from ablate.system.errors import LostProcessError
from ablate.system.subprocess import Companion
from ablate.team.launcher import Place
from ablate.team.member import Member

_launched: list[Member] = []  # the leader, while it is one of a launcher's processes


@contextmanager
def leading(place: Place) -> Iterator[None]:
    """Around the whole command, since the helpers wait to be dismissed even if the cell is finished already."""
    _launched.append(leader := Member(place))
    try:
        yield
        leader.dismiss()
    except SystemExit as stop:
        if not stop.code:
            leader.dismiss()
        raise
    finally:
        _launched.pop().leave()


def assist(place: Place, store: dist.Store | None = None) -> None:
    """A helper's whole life. Signals are for the leader, which saves the cell and then closes the connection."""
    for number in signals.SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    try:
        helper = Member(place, store)
        try:
            helper.obey()
        finally:
            helper.leave()
    except LostProcessError:
        sys.exit(1)  # the leader, or the launcher, says why


def serve(connection: Connection) -> None:
    place, file = connection.recv()
    connection.send("ready")
    assist(place, dist.FileStore(file, place.size))


@contextmanager
def team(size: int) -> Iterator[Member]:
    """Yields the leader of the launcher's team, or else of a new one on this machine."""
    if _launched:
        yield _launched[0]
        _launched[0].order_all(Member.unload)
        return
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory(prefix="ablate-team-"))  # also for what killed helpers leave
        file, helpers = f"{scratch}/store", []
        for rank in range(1, size):
            helpers.append(
                helper := Companion(f"Process {rank} of the cell", __name__, os.environ | {"TMPDIR": scratch})
            )
            stack.callback(helper.stop)
            helper.send((Place(rank, size, rank), file))
        for helper in helpers:
            helper.receive()  # joining cannot be interrupted, and would wait for a dead helper
        leader = Member(Place(0, size, 0), dist.FileStore(file, size))
        stack.callback(leader.leave)
        with _watched(helpers):
            yield leader
        leader.dismiss()
        for helper in helpers:
            with suppress(LostProcessError):
                helper.receive()  # its end


@contextmanager
def _watched(helpers: Sequence[Companion]) -> Iterator[None]:
    """A helper's death stops the leader as a signal does, without waiting for the end of its own share."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            if any(helper.has_ended() for helper in helpers):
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
        if dead := next((helper for helper in helpers if helper.has_ended()), None):
            signals.forget(signal.SIGUSR1)
            raise dead.loss() from error
        raise
