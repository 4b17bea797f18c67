"""Failures that a user can act on. They are shown as a message, never as a traceback."""

import errno
import os
import sys
import traceback
from typing import NoReturn

from ablate.system.progress import printable


class AblateError(Exception):
    """A failure that the user can act on. The message names the cause and the fix."""


class DivergenceError(AblateError):
    """Training cannot go on from these weights. Running the cell again would end in the same way."""


class NotFiniteError(DivergenceError):
    """Training or sampling produced an infinity or a NaN."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is not finite, so the cell stopped without updating the weights from it. "
            "Lower train.learning_rate, or try model.dtype=float32."
        )


class LostProcessError(AblateError):
    """A process that worked for the cell is gone."""

    def __init__(self, who: str, how: str, details: str = "") -> None:
        self.who, self.how = who, how
        super().__init__(f"{who} {how}. Run the same command to go on: all finished work is kept.{details}")


class LostRankError(LostProcessError):
    """A collective has failed, because a rank of the cell is gone."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__("Another rank of the cell", "has ended", f"\n  | {first_line(cause)}")


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def described(error: Exception) -> str:
    """Return the message that a user sees for any error."""
    if isinstance(error, AblateError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return (
            f"The disk or your quota is full{where}. Free some space and run the same command: finished work is kept."
        )
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free disk space."
    return f"{type(error).__name__}: {first_line(error)}"


def portable(error: Exception, prefix: str = "") -> Exception:
    """Return a copy of the error that another process can unpickle and raise, with the traceback as a note."""
    kind = AblateError if isinstance(error, AblateError | OSError) else RuntimeError
    copy = (DivergenceError if isinstance(error, DivergenceError) else kind)(prefix + described(error))
    copy.add_note("".join(traceback.format_exception(error)))
    return copy


def report(error: Exception) -> None:
    """Print an error. Only a bug of ours gets a traceback, unless ABLATE_TRACEBACK asks for one."""
    if not isinstance(error, AblateError | OSError) or os.environ.get("ABLATE_TRACEBACK"):
        traceback.print_exception(error)
    else:
        print(f"Error: {printable(described(error))}", file=sys.stderr, flush=True)


def fail(error: Exception) -> NoReturn:
    """Report the error and exit with status 1."""
    if not isinstance(error, BrokenPipeError):  # as in `--help | head`
        report(error)
    sys.exit(1)
