"""What training and evaluation ask of an engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ablate.models.tokenizer import Tokens
from ablate.tasks.stops import Stop


@dataclass(frozen=True)
class Request:
    """A prompt, and the completions that are wanted of it."""

    prompt: Tokens
    seeds: tuple[int, ...]  # one for each completion wanted
    stop: Stop | None = None  # ends a completion before its end token
    max_new_tokens: int | None = None  # its own limit, such as an episode's remaining room. The lower limit holds
    keeps_cache: bool = False  # whether the next call may continue its completions. See `Engine.generate`

    def limit(self, sampling: "Sampling") -> int:
        """Return the most tokens that one of its completions may have."""
        if self.max_new_tokens is None:
            return sampling.max_new_tokens
        assert self.max_new_tokens > 0, "a request must have room for a token"
        return min(self.max_new_tokens, sampling.max_new_tokens)


@dataclass(frozen=True)
class Sampling:
    """The sampling settings. Training has no top-k, top-p or repetition penalty, which would sample off-policy."""

    temperature: float  # 0 is greedy
    max_new_tokens: int
    top_p: float = 1.0  # for evaluation alone


@dataclass(frozen=True)
class Completion:
    """What an engine generated for one seed."""

    tokens: Tokens  # with the end token, or the token that met the stop rule, if either came
    logprobs: tuple[float, ...]  # of each token, at the sampling temperature (at 1 when greedy)
    truncated: bool  # whether the token limit ended it


@dataclass(frozen=True)
class Weights:
    """The trainable weights of the policy, by name. The tensors are the trainer's own, not copies."""

    version: int  # the number of optimiser updates that led to them
    tensors: Mapping[str, Tensor]


class Engine(Protocol):
    """A generator of completions."""

    name: str
    shares_model: bool  # whether it computes with the trainer's own model, and not with a copy

    def update_weights(self, weights: Weights) -> None:
        """Sample from these weights from now on. This costs nothing if the engine has their version already."""
        ...

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Return a group of completions for each request. `on_finished` is told how many more are done.

        The keys and values of a request with `keeps_cache` wait for the next call. There, a request with one seed
        reuses them if its prompt begins with the earlier prompt and one of its completions. The others are dropped,
        and new weights drop all. So set the flag in every round of turns, and follow the last round with a call
        without requests, which gives the memory back to the trainer. Reuse changes only the time and the rounding.
        """
        ...
