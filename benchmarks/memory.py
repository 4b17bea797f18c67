"""The peak memory of some work, in bytes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """The process's largest resident set. On a GPU it is all in use there, vLLM too, read ten times a second."""
    if not torch.cuda.is_available():
        # Linux only. Not ru_maxrss, which starts from that of the parent.
        yield lambda: 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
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
