"""One owner for a folder, by two means that must agree.

- A POSIX lock, which the kernel frees when its owner dies. Unlike `flock`, it holds between the nodes of GPFS, and a
  fork does not inherit it.
- A claim, for where a mount makes locks local to a node, as NFS's `nolock` and Lustre's `localflock` do.
"""

import errno
import fcntl
import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ablate.system.claims import BusyError, claimed, is_claimed
from ablate.system.errors import AblateError
from ablate.system.progress import say

LOCK_FILE = ".lock-posix"
_TAKEN = (errno.EAGAIN, errno.EACCES)

# A POSIX lock belongs to the whole process, which loses it by closing any descriptor of that file. So a thread looks
# here before it opens one.
_holders: dict[Path, object] = {}
os.register_at_fork(after_in_child=_holders.clear)


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Own the folder for the block. If another process or thread does, wait, or without `wait` raise BusyError."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        has_waited = False
        while True:
            try:
                stack.enter_context(_lock_within_process(folder))
                stack.enter_context(_posix_lock(folder / LOCK_FILE))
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
    if folder.resolve() in _holders or is_claimed(folder):
        return True
    try:
        stream = (folder / LOCK_FILE).open("rb")
    except OSError:
        return False
    with stream:
        try:
            fcntl.lockf(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in _TAKEN
    return False


@contextmanager
def _lock_within_process(folder: Path) -> Iterator[None]:
    folder, holder = folder.resolve(), object()
    if _holders.setdefault(folder, holder) is not holder:
        raise BusyError
    try:
        yield
    finally:
        _holders.pop(folder, None)  # it is gone already in a fork


@contextmanager
def _posix_lock(file: Path) -> Iterator[None]:
    with file.open("a") as stream:  # never removed: a second file under the same name would be a second lock
        try:
            fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _TAKEN:
                raise BusyError from None
            raise AblateError(
                f"{file} cannot be locked ({error.strerror}). Choose an output_dir on a file system that has locks. "
                "Lustre needs the mount option flock or localflock."
            ) from error
        yield
