"""A claim on a folder: an empty file that names its process, and that this process keeps touching.

A claim needs nothing of a file system but that all machines see the same files, so it stands where locks do not hold.
A process makes its claim and then looks for others, so of two that come together at least one sees the other.

`filelock.SoftFileLease` does not serve here. It lets a lease expire only after one contender has watched it for the
whole duration. So neither `status` nor a single try could tell that an owner on another machine died long ago.
"""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from ablate.system.errors import AblateError

TOUCH_SECONDS, EXPIRY_SECONDS = 5.0, 60.0
PREFIX = ".claim-"

_held: dict[Path, Path] = {}  # this process's claims, by their folders
_inodes: dict[Path, int | None] = {}  # of those folders, to tell them from new ones of the same name
os.register_at_fork(after_in_child=_held.clear)


class BusyError(Exception):
    """Another process owns the folder."""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Own the folder for the block, or raise BusyError. The claims of dead or silent owners are removed.

    A claim does not keep out this process's other threads.
    """
    folder = folder.absolute()
    own = folder / f"{PREFIX}{_machine()}-{os.getpid()}"
    done = threading.Event()
    try:
        own.touch()
        others = [claim for claim in folder.glob(f"{PREFIX}*") if claim != own]
        if any(_is_live(claim, now=_touched(own)) for claim in others):  # both times are by the file server's clock
            raise BusyError
        for claim in others:
            claim.unlink(missing_ok=True)
        threading.Thread(target=_keep_touching, args=(own, done), daemon=True).start()
        _inodes[folder] = _inode(folder)
        _held[folder] = own
        yield
    finally:
        done.set()
        _held.pop(folder, None)
        if own.name.endswith(f"-{os.getpid()}"):  # and not in a fork, which may leave through here too
            own.unlink(missing_ok=True)


def is_claimed(folder: Path) -> bool:
    return any(_is_live(claim, now=time.time()) for claim in folder.glob(f"{PREFIX}*"))


def check_owner(path: Path) -> None:
    """Raise if `path` lies in a folder that this process has claimed, and that was moved or taken over since."""
    for folder, own in list(_held.items()):
        if path.absolute().is_relative_to(folder) and not _touched(own):
            if _inode(folder) != _inodes[folder]:
                raise AblateError(
                    f"{folder} was renamed, moved or deleted while the cell was running, or a folder above it was. "
                    "Put it back or set output_dir to its new place, and run the command again to resume."
                )
            raise AblateError(
                f"{folder} has another owner now, so this process writes nothing more there. It was silent for over "
                f"{EXPIRY_SECONDS:.0f} seconds, as a suspended job is, and locks do not hold on this file system. "
                "The other process goes on with the cell."
            )


def _inode(folder: Path) -> int | None:
    try:
        return folder.stat().st_ino
    except OSError:
        return None


def _keep_touching(own: Path, done: threading.Event) -> None:
    while not done.wait(TOUCH_SECONDS):
        with suppress(OSError):
            os.utime(own)  # unlike touch(), it does not bring back a claim that was removed


def _is_live(claim: Path, now: float) -> bool:
    machine, _, pid = claim.name.removeprefix(PREFIX).partition("-")
    if machine == _machine() and pid.isdecimal() and not _is_running(int(pid)):
        return False
    touched = _touched(claim)
    return touched > 0 and now - touched < EXPIRY_SECONDS


def _touched(claim: Path) -> float:
    """Return when a claim was last touched, or 0 if it is gone. Opening it makes NFS ask the server."""
    try:
        with claim.open("rb") as stream:
            return os.fstat(stream.fileno()).st_mtime
    except OSError as error:
        return claim.stat().st_mtime if isinstance(error, PermissionError) else 0.0


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


@cache
def _machine() -> str:
    """Return a name for the processes whose ids this one can see. Containers on one host differ in their namespace."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
