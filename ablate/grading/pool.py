"""The grader's subprocesses, which are started when needed and replaced when they die."""

import atexit
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, LifoQueue
from subprocess import DEVNULL

from ablate.grading.limits import TIMED_OUT
from ablate.grading.verdict import Attempt, Grade
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.subprocess import Subprocess

MAX_WORKERS = 8
ATTEMPTS_PER_WORKER = 256  # fewer do not repay the start of another process


def _new_worker() -> Subprocess:
    environment = os.environ | {"PYTHONHASHSEED": "0"}  # the order of a set must not decide a verdict
    worker = Subprocess("The grader's process", "ablate.grading.worker", environment, DEVNULL)
    try:
        worker.receive()
    except LostProcessError as error:
        raise AblateError(f"{error.who} {error.how} as it started. Reinstall ablate.") from error
    return worker


def _ask(worker: Subprocess, attempt: Attempt) -> Grade | None:
    """Return the worker's verdict, or None if it has died."""
    reply = None
    with suppress(LostProcessError):
        worker.send(attempt)
        reply = worker.receive()
    if isinstance(reply, AblateError):
        raise reply
    return reply


class Pool:
    """Idle grading processes. Each grades one attempt at a time, so a time-out costs that verdict alone."""

    def __init__(self) -> None:
        self._forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget)  # two processes must never share a worker's pipes

    def map(self, attempts: Sequence[Attempt]) -> list[Grade]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores, MAX_WORKERS, len(attempts) // ATTEMPTS_PER_WORKER)
        if workers < 2:
            return [self._grade(attempt) for attempt in attempts]
        with ThreadPoolExecutor(workers) as threads:
            return list(threads.map(self._grade, attempts))

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().stop()

    def _grade(self, attempt: Attempt) -> Grade:
        for fresh in (False, True):  # a worker may have been killed from outside, through no fault of this attempt
            worker, verdict = _new_worker() if fresh else self._any_worker(), None
            try:
                verdict = _ask(worker, attempt)
            finally:
                status = None if verdict else worker.stop()
            if verdict:
                self._idle.put(worker)
                return verdict
            if status == TIMED_OUT:
                return Grade(False, failure="timeout")
        return Grade(False, failure="error")

    def _any_worker(self) -> Subprocess:
        try:
            return self._idle.get_nowait()
        except Empty:
            return _new_worker()

    def _forget(self) -> None:
        self._idle: LifoQueue[Subprocess] = LifoQueue()


POOL = Pool()
