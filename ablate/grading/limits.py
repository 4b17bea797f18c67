"""Limits that the kernel enforces on a grading process, and that therefore hold inside C code too."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# CPU time rather than wall-clock time, so that a busy machine gives the verdicts of an idle one.
CPU_SECONDS = 4.0
MEMORY_BYTES = 2**30
TIMED_OUT = -signal.SIGPROF  # the exit status of a process that used up its time


def cap_memory() -> None:
    with suppress(ValueError, OSError):  # a lower cap is in force already, or the system has none
        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


@contextmanager
def cpu_limit(seconds: float | None) -> Iterator[None]:
    """Kill this process if the block uses more CPU time. None pauses the timer of an enclosing block."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    before = signal.setitimer(signal.ITIMER_PROF, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, *before)
