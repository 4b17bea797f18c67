"""Running a user's code so that it can neither end the process nor swallow a signal."""

import asyncio
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ablate.system import signals
from ablate.system.errors import AblateError, first_line
from ablate.system.paths import PACKAGE
from ablate.system.secrets import scrubbed

CORRECT_IT = "Correct it. ABLATE_TRACEBACK=1 shows the traceback."


@contextmanager
def guarded(who: str, fix: Callable[[BaseException], str] = lambda error: CORRECT_IT) -> Iterator[None]:
    """Turn whatever the block raises into an `AblateError`, except an interruption or a lack of memory.

    A signal that came during the block is raised after it, since a bare `except:` may have returned a fallback value.
    """
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit() and asyncio's CancelledError are no Exceptions
        signals.raise_if_received()
        if isinstance(error, RuntimeError) and ("out of memory" in str(error) or "allocate memory" in str(error)):
            raise  # the update can go on from that
        raise AblateError(f"{who} raised {_described(error)}. {fix(error)}") from error
    signals.raise_if_received()


def awaited(awaitable: Awaitable[Any]) -> Any:
    """Return the result of an async function. All share one event loop, to which their locks and clients are bound."""

    async def wait() -> Any:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(wait(), _event_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop. It has a thread of its own, as in TRL, since a notebook's thread runs one already."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(BaseException):  # sys.exit() in a task stops the loop, and also reaches whoever awaits it
                loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop


def _described(error: BaseException) -> str:
    """Return an error's type and first line, with the user's line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [each for each in frames if not each.filename.startswith(("<", f"{PACKAGE}/"))]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {scrubbed(first_line(error))}{where}"
