"""Call an environment's functions for many episodes at once, each with its own randomness and a time limit."""

import asyncio
import inspect
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ablate.environments.randomness import Randomness, generators_restored
from ablate.plugins.guard import awaited, guarded
from ablate.system import signals

REPEAT_SECONDS = 0.1  # between the interruptions of a call that has caught the first one


@dataclass(frozen=True)
class Call:
    """A function with its arguments bound, and the randomness of the episode that it belongs to."""

    function: Callable[[], Any]
    randomness: Randomness


@dataclass(frozen=True)
class Result:
    """What a call returned, or else what it raised."""

    value: Any = None
    error: BaseException | None = None

    def or_raise(self, who: str) -> Any:
        """Return the value. An exception becomes an `AblateError` that names `who` and the user's line."""
        if self.error is not None:
            with guarded(who):
                raise self.error
        return self.value


class _Overtime(BaseException):
    """Stops a call. It is no `Exception`, so that a tool's own handlers let it through."""


def call_all(calls: Sequence[Call], seconds: float | None = None) -> list[Result]:
    """Run plain functions one after another, and then all async ones together, as TRL does."""
    with generators_restored():
        results = [_call(call, seconds) for call in calls]
        waiting = [index for index, result in enumerate(results) if inspect.isawaitable(result.value)]
        if waiting:
            pending = [_awaited(results[index].value, calls[index].randomness, seconds) for index in waiting]
            for index, result in zip(waiting, awaited(_together(pending)), strict=True):
                results[index] = result
    return results


def _call(call: Call, seconds: float | None) -> Result:
    try:
        with call.randomness.active(), _time_limit(seconds):
            result = Result(call.function())
    except _Overtime:
        result = _timed_out(seconds)
    except (Exception, SystemExit) as error:
        result = Result(error=error)
    signals.raise_if_received()  # a bare `except:` may have swallowed it
    return result


async def _together(pending: Sequence[Awaitable[Result]]) -> list[Result]:
    return await asyncio.gather(*pending)


async def _awaited(awaitable: Awaitable[Any], randomness: Randomness, seconds: float | None) -> Result:
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return Result(await randomness.around(awaitable))
    except (Exception, SystemExit) as error:
        return _timed_out(seconds) if limit.expired() else Result(error=error)


def _timed_out(seconds: float | None) -> Result:
    return Result(error=TimeoutError(f"The call was stopped after {seconds:g} seconds."))


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `_Overtime` in the block once the time is up. Only the main thread can get such a signal.

    A worker thread could not be stopped, and would part a tool from what `reset` has opened in this thread.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        raise _Overtime

    handler = signal.signal(signal.SIGALRM, stop)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
