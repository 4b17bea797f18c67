"""What training and evaluation ask of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ablate.models.tokenizer import Tokens


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    seeds: tuple[int, ...]  # one for each completion wanted


@dataclass(frozen=True)
class Sampling:
    """All there is to sampling. Top-k, top-p or a repetition penalty would make it off-policy."""

    temperature: float  # 0 is greedy
    max_new_tokens: int


@dataclass(frozen=True)
class Completion:
    tokens: Tokens  # with the end token, if it was reached
    logprobs: tuple[float, ...]  # of each token, at the sampling temperature (at 1 when greedy)
    truncated: bool


class Engine(Protocol):
    name: str

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """A group of completions for each request, from the current weights. `on_finished` counts completions."""
        ...
