"""Grading processes, started when needed and replaced when they die.

They are plain subprocesses. multiprocessing's would import the user's main script again, and outlive a killed parent.
"""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, LifoQueue

from ablate.grading.limits import TIMED_OUT
from ablate.grading.verdict import Attempt, Verdict
from ablate.system.errors import AblateError

MAX_WORKERS = 8
ATTEMPTS_PER_WORKER = 256  # fewer do not repay the start of another process

_START = "import sys; sys.path[:] = sys.argv[1:]; from ablate.grading.worker import main; main()"


class Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="ascii",
            env=os.environ | {"PYTHONHASHSEED": "0"},  # the order of a set must not decide a verdict
            start_new_session=True,  # Ctrl-C is for the parent
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        if "ready\n" not in iter(self._replies.readline, ""):
            raise AblateError(f"The grader's process does not start (exit status {self.stop()}). Reinstall ablate.")

    def ask(self, attempt: Attempt) -> Verdict | None:
        """None if the process has died."""
        with suppress(BrokenPipeError):
            print(json.dumps(vars(attempt)), file=self._requests, flush=True)
        if not (line := self._replies.readline()).endswith("\n"):
            return None
        reply = json.loads(line)
        if "broken" in reply:  # else every answer would count as an error
            raise AblateError(f"The grader cannot load a library: {reply['broken']}. Reinstall ablate.")
        return Verdict(**reply)

    def stop(self) -> int:
        self.process.kill()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        return self.process.wait()


class Pool:
    def __init__(self) -> None:
        self._forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget)  # two processes must never share a worker's pipes

    def map(self, attempts: Sequence[Attempt]) -> list[Verdict]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores, MAX_WORKERS, len(attempts) // ATTEMPTS_PER_WORKER)
        if workers < 2:
            return [self._grade(attempt) for attempt in attempts]
        with ThreadPoolExecutor(workers) as threads:
            return list(threads.map(self._grade, attempts))

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().stop()

    def _grade(self, attempt: Attempt) -> Verdict:
        for fresh in (False, True):  # a worker may have been killed from outside, through no fault of this attempt
            worker, verdict = Worker() if fresh else self._any_worker(), None
            try:
                verdict = worker.ask(attempt)
            finally:
                status = None if verdict else worker.stop()
            if verdict:
                self._idle.put(worker)
                return verdict
            if status == TIMED_OUT:
                return Verdict(False, failure="timeout")
        return Verdict(False, failure="error")

    def _any_worker(self) -> Worker:
        try:
            return self._idle.get_nowait()
        except Empty:
            return Worker()

    def _forget(self) -> None:
        self._idle: LifoQueue[Worker] = LifoQueue()


POOL = Pool()
