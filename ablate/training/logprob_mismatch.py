"""The sampler and the trainer must hold the same policy. Their log-probabilities then differ by rounding alone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from ablate.engines.interface import Completion, Request, Sampling
from ablate.models.logprobs import TokenScores
from ablate.models.transfer import to_floats
from ablate.system.errors import AblateError

# Limits on the mean absolute difference per token. docs/clusters.md has the healthy figures.
USUAL_LIMITS = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.5}
ENOUGH_TOKENS, NEGLIGIBLE = 200, 1e-3  # to tell which of two models the sampler is nearer to
CHECKED_COMPLETIONS, CHECKED_TOKENS = 8, 64


@dataclass(frozen=True)
class LogprobMismatch:
    """How far the sampler's log-probabilities are from the policy's and the reference's, summed over tokens."""

    tokens: int = 0
    to_policy: float = 0.0
    to_reference: float = 0.0  # infinite where π_ref is not at hand

    def __add__(self, other: "LogprobMismatch") -> "LogprobMismatch":
        return LogprobMismatch(
            self.tokens + other.tokens, self.to_policy + other.to_policy, self.to_reference + other.to_reference
        )

    @property
    def mean(self) -> float:
        return self.to_policy / self.tokens


@dataclass(frozen=True)
class LogprobMismatchLimit:
    """The largest mismatch per token that passes for rounding."""

    dtype: torch.dtype
    limit: float | None = None  # None is the usual one

    def check(self, mismatch: LogprobMismatch, temperature: float, where: str) -> None:
        """Raise if the mismatch is over the limit, or if the sampler is much nearer to π_ref than to π.

        The second test catches an adapter that never arrives, which the wide limit of bf16 would miss for long.
        """
        limit = self.limit or USUAL_LIMITS[self.dtype] / min(temperature, 1.0)  # cooling magnifies the rounding
        is_telling = not self.limit and mismatch.tokens >= ENOUGH_TOKENS and mismatch.mean > NEGLIGIBLE
        if not mismatch.mean <= limit:
            sign = f"rounding explains at most {limit:.2g}"
        elif is_telling and mismatch.to_reference < mismatch.to_policy / 2:
            sign = f"from the untrained model's by only {mismatch.to_reference / mismatch.tokens:.2g}"
        else:
            return
        raise AblateError(
            f"{where}, the sampler's log-probabilities differ from the trainer's by {mismatch.mean:.2g} per token, and "
            f"{sign}. It samples from stale or other weights, so nothing of this was used. Try engine=native, or with "
            "that fast_paths=false. If you know the gap to be harmless, set engine.max_logprob_gap above it."
        )


def distances(sampler: Tensor, policy: Tensor, reference: Tensor | None) -> list[Tensor]:
    """Return a mismatch's `to_policy` and `to_reference`, as tensors that need not be read from a GPU yet."""
    return [torch.tensor(torch.inf) if each is None else (each - sampler).abs().sum() for each in (policy, reference)]


@torch.no_grad()
def spot_check(
    score: Callable[..., TokenScores],
    as_reference: Callable[[], AbstractContextManager[None]] | None,
    requests: Sequence[Request],
    groups: Sequence[Sequence[Completion]],
    sampling: Sampling,
    limit: LogprobMismatchLimit,
) -> None:
    """Check the start of a few of an evaluation's completions, since no update will show their mismatch."""
    mismatch, temperature = LogprobMismatch(), sampling.temperature or 1.0
    for request, (completion, *_) in zip(requests[:CHECKED_COMPLETIONS], groups, strict=False):
        asked = [request.prompt], [completion.tokens[:CHECKED_TOKENS]], temperature
        policy, reference = score(*asked).logprobs[0], None
        if as_reference:
            with as_reference():
                reference = score(*asked).logprobs[0]
        sampler = policy.new_tensor(completion.logprobs[:CHECKED_TOKENS])
        mismatch += LogprobMismatch(len(policy), *to_floats(distances(sampler, policy, reference)))
    limit.check(mismatch, temperature, "In an evaluation")
