"""What every side of a comparison reports."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

WAITED = "ABLATE_BENCH_WAITED"  # names a file with the seconds for which this process has been stopped


@dataclass
class Timing:
    seconds: float = 0.0
    generation: float = 0.0  # seconds
    tokens: int = 0  # generated, with the end token and without padding
    prompt_tokens: int = 0  # each prompt counted once


def now() -> float:
    """Without the time in which other sides had their turns."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    while True:
        before, seconds = _waited(), perf_counter()
        if before == _waited():
            return seconds - before


def start() -> float:
    """The timed work begins once every side is ready for it."""
    if WAITED in os.environ:
        os.kill(os.getpid(), signal.SIGSTOP)
    return now()


def _waited() -> float:
    return float(Path(os.environ[WAITED]).read_text()) if WAITED in os.environ else 0.0


def clocked(generate: Callable[..., Any], timing: Timing, clock: Callable[[], float] = now) -> Callable[..., Any]:
    """Return `generate` with the time of each call added to `timing.generation`."""

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = clock()
        result = generate(*arguments, **keywords)
        timing.generation += clock() - started
        return result

    return timed
