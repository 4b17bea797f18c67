"""One owner for a folder, by three means that must all agree.

- `flock`, which the kernel frees when its owner dies. It also keeps out other threads, and earlier releases.
- A POSIX lock, which unlike `flock` holds between the nodes of GPFS. It needs a file of its own, since NFS turns
  `flock` into a POSIX lock, and the two would block each other.
- A claim, for where a mount makes both kinds local to a node, as NFS's `nolock` and Lustre's `localflock` do.
"""

import errno
import fcntl
import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ablate.system.claims import BusyError, claimed, is_claimed
from ablate.system.errors import AblateError
from ablate.system.progress import say

LOCKS = {".lock": "flock", ".lock-posix": "lockf"}  # each file, with the function of fcntl that locks it
_TAKEN = (errno.EAGAIN, errno.EACCES)

_held: set[int] = set()  # file descriptors


def _disown() -> None:
    """Let go of the parent's locks in a fork. A worker of a user's reward would keep them after the cell's death."""
    for descriptor in _held:
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)  # its stream may still close that number
    _held.clear()


os.register_at_fork(after_in_child=_disown)


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Own the folder for the block. If another process does, wait, or without `wait` raise BusyError."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        has_waited = False
        while True:
            try:
                for name, function in LOCKS.items():
                    stack.enter_context(_kernel_lock(folder / name, function))
                stack.enter_context(claimed(folder))
                break
            except BusyError:
                stack.close()
                if not wait:
                    raise
            if not has_waited:
                say("  waiting for another process that works on this cell")
                has_waited = True
            time.sleep(random.SystemRandom().uniform(0.2, 1))  # two that have both stepped back must not meet again
        yield


def is_locked(folder: Path) -> bool:
    """Return whether a process owns the folder. This needs no right to write."""
    if is_claimed(folder):  # first: the owner would lose its POSIX lock by opening and closing that file
        return True
    for name, function in LOCKS.items():
        with suppress(OSError), (folder / name).open("rb") as stream:
            try:
                getattr(fcntl, function)(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in _TAKEN:
                    return True
    return False


@contextmanager
def _kernel_lock(file: Path, function: str) -> Iterator[None]:
    with file.open("a") as stream:  # never removed: a second file under the same name would be a second lock
        try:
            getattr(fcntl, function)(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _TAKEN:
                raise BusyError from None
            raise AblateError(
                f"{file} cannot be locked ({error.strerror}). Choose an output_dir on a file system that has locks. "
                "Lustre needs the mount option flock or localflock."
            ) from error
        _held.add(stream.fileno())
        try:
            yield
        finally:
            _held.discard(stream.fileno())
