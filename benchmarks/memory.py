"""The peak memory of some work, in bytes."""

import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """The process's largest resident set. On a GPU it is all in use there, vLLM too, read ten times a second."""
    if not torch.cuda.is_available():
        yield lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return
    readings, done = [], threading.Event()

    def read() -> None:
        while not readings or not done.wait(0.1):
            free, total = torch.cuda.mem_get_info()
            readings.append(total - free)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        yield lambda: max(readings)
    finally:
        done.set()
        reader.join()
