"""Stopping on a signal: at once where work can be thrown away, and a moment later where it cannot."""

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

_CATCHABLE = {each.name: each for each in signal.Signals if each not in (signal.SIGKILL, signal.SIGSTOP)}
# The one that submitit has Slurm send before the time limit.
PREEMPTION = _CATCHABLE.get(f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL')}", signal.SIGUSR2)
SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, PREEMPTION}
# Signals often come in pairs: to the process group, and passed on by the parent. The second must not cut into the
# handling of the first. A later one raises again, in case a library has swallowed the exception.
QUIET_SECONDS = 2.0


class Interrupted(KeyboardInterrupt):
    """A signal has asked the process to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@dataclass
class _State:
    received: list[int] = field(default_factory=list)
    held: bool = False
    raised_at: float = -math.inf


_state = _State()


@contextmanager
def handled() -> Iterator[None]:
    """Make each of SIGNALS raise `Interrupted` within the block, and put the earlier handlers back after it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    vars(_state).update(vars(_State()))
    before = {number: signal.signal(number, _on_signal) for number in SIGNALS}
    try:
        yield
    finally:
        received, _state.received = _state.received, []
        for number, handler in before.items():
            signal.signal(number, handler)
        if PREEMPTION in received and callable(requeue := before[PREEMPTION]):
            requeue(PREEMPTION, None)  # submitit's handler, now that the work is saved


@contextmanager
def deferred() -> Iterator[None]:
    """Hold signals within the block, and raise `Interrupted` after it if one has come.

    If the block raises, its own exception goes on: the work that it guards may be half done.
    """
    was_held, _state.held = _state.held, True
    try:
        yield
    finally:
        _state.held = was_held
    raise_if_received()


def raise_if_received() -> None:
    """Raise `Interrupted` if a signal has come and is not held. Other code may have swallowed the first exception."""
    if _state.received and not _state.held:
        _raise()


@contextmanager
def winding_down() -> Iterator[None]:
    """Protect the work that follows an interruption, such as saving, from further signals."""
    _state.held = True
    try:
        yield
    finally:
        _state.held = False
        if _state.received:
            _state.raised_at = monotonic()


def ignore() -> None:
    """Ignore SIGNALS from now on, in a process that another one will stop."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def are_handled() -> bool:
    return signal.getsignal(signal.SIGUSR1) is _on_signal


def forget(number: int) -> None:
    """Drop a signal that this process sent to itself, so that it interrupts nothing more."""
    _state.received = [each for each in _state.received if each != number]


def kill_descendants(pid: int | None = None) -> None:
    """Kill all descendants of a process, by default of this one."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def _on_signal(number: int, _: object) -> None:
    _state.received.append(number)
    if not _state.held and monotonic() - _state.raised_at > QUIET_SECONDS:
        _raise()


def _raise() -> None:
    _state.raised_at = monotonic()
    raise Interrupted(_state.received[0])


def _forget_in_fork() -> None:
    """Restore the default handlers in a fork: a pool in a user's reward ends its workers with SIGTERM."""
    for number in SIGNALS:
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, signal.SIG_DFL)


os.register_at_fork(after_in_child=_forget_in_fork)
