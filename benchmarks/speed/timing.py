"""What every side of a comparison reports."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch


@dataclass
class Timing:
    seconds: float = 0.0
    generation: float = 0.0  # seconds
    tokens: int = 0  # generated, with the end token and without padding
    prompt_tokens: int = 0  # each prompt counted once


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter()


def clocked(generate: Callable[..., Any], timing: Timing) -> Callable[..., Any]:
    """`timing.generation` becomes the time of the latest call."""

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = now()
        result = generate(*arguments, **keywords)
        timing.generation = now() - started
        return result

    return timed
