"""A lock that the kernel frees when its owner dies. It holds between machines where the file system has flock."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablate.system.errors import AblateError
from ablate.system.progress import say


class BusyError(Exception):
    """Another process holds the lock."""


_held: set[int] = set()  # file descriptors


def _disown() -> None:
    """Let go of the parent's locks in a fork. A worker of a user's reward would keep them after the cell's death."""
    for descriptor in _held:
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)  # its stream may still close that number
    _held.clear()


os.register_at_fork(after_in_child=_disown)


@contextmanager
def locked(file: Path, wait: bool) -> Iterator[None]:
    """Hold the lock for the block. If another process has it, wait, or without `wait` raise BusyError."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as stream:  # never removed: a second file under the same name would be a second lock
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise BusyError from None
            say("  waiting for another process that works on this cell")
            fcntl.flock(stream, fcntl.LOCK_EX)
        except OSError as error:
            raise AblateError(
                f"{file} cannot be locked ({error.strerror}), so two processes could train the same cell. "
                "Choose an output_dir on a file system that has flock."
            ) from error
        _held.add(stream.fileno())
        try:
            yield
        finally:
            _held.discard(stream.fileno())


def is_locked(file: Path) -> bool:
    """Return whether a process holds the lock. This needs no right to write."""
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
