"""Each episode has its own state of the global generators of Python, NumPy and torch.

Many games call `random.seed` and then draw from `random`. Episodes that advance together would else change one
another's draws, and a resumed cell would draw other numbers than an unbroken one.
"""

import random
import types
from collections.abc import Awaitable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]

States = tuple[Any, np.random.BitGenerator, torch.Tensor]  # swapping NumPy's is far quicker than copying its state


class Randomness:
    """The global generators as one episode has left them."""

    def __init__(self, seed: int) -> None:
        torch_state = torch.Generator().manual_seed(seed).get_state()
        self._states: States = random.Random(seed).getstate(), np.random.MT19937(seed), torch_state

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let the block draw from this episode's generators. Use it within `generators_restored`."""
        _restore(self._states)
        try:
            yield
        finally:
            self._states = _current()

    @types.coroutine
    def around(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await something with these generators active whenever it runs, although other episodes run in between."""
        steps: Any = awaitable.__await__()
        resume, value = steps.send, None
        while True:
            try:
                with self.active():
                    waited_for = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = steps.send, (yield waited_for)
            except BaseException as error:  # such as a cancellation, which is the awaitable's to handle
                resume, value = steps.throw, error


@contextmanager
def generators_restored() -> Iterator[None]:
    """Give the process its own generators back after the block."""
    before = _current()
    try:
        yield
    finally:
        _restore(before)


def _current() -> States:
    return random.getstate(), get_bit_generator(), torch.get_rng_state()


def _restore(states: States) -> None:
    random.setstate(states[0])
    set_bit_generator(states[1])
    torch.set_rng_state(states[2])
