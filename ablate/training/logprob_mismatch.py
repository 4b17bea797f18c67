"""The sampler and the trainer must hold the same policy. Their log-probabilities then differ by rounding alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Engine, Request, Sampling
from ablate.models.adapter import adapter_off
from ablate.models.logprobs import score
from ablate.system.errors import AblateError

# Of the mean absolute difference per token. docs/engines.md has the healthy figures.
USUAL_LIMITS = {torch.float32: 0.01, torch.bfloat16: 0.5}
ENOUGH_TOKENS, NEGLIGIBLE = 200, 1e-3  # to tell which of two models the sampler is nearer to
CHECKED_COMPLETIONS, CHECKED_TOKENS = 8, 64


@dataclass(frozen=True)
class Gap:
    """Sums of absolute differences from the sampler's log-probabilities."""

    tokens: int = 0
    to_policy: float = 0.0
    to_reference: float = 0.0  # infinite where π_ref is not at hand

    @classmethod
    def of(cls, tokens: int, sampler: Tensor, policy: Tensor, reference: Tensor | None) -> "Gap":
        to_reference = torch.inf if reference is None else (reference - sampler).abs().sum().item()
        return cls(tokens, (policy - sampler).abs().sum().item(), to_reference)

    def __add__(self, other: "Gap") -> "Gap":
        return Gap(self.tokens + other.tokens, self.to_policy + other.to_policy, self.to_reference + other.to_reference)

    @property
    def mean(self) -> float:
        return self.to_policy / self.tokens


@dataclass(frozen=True)
class Guard:
    dtype: torch.dtype
    limit: float | None = None  # None is the usual one

    def check(self, gap: Gap, temperature: float, where: str) -> None:
        """The limit of bf16 has to be wide. An adapter that never arrives shows far sooner, beside π_ref."""
        limit = self.limit or USUAL_LIMITS[self.dtype] / min(temperature, 1.0)  # cooling magnifies the rounding
        is_telling = not self.limit and gap.tokens >= ENOUGH_TOKENS and gap.mean > NEGLIGIBLE
        if not gap.mean <= limit:
            sign = f"rounding explains at most {limit:.2g}"
        elif is_telling and gap.to_reference < gap.to_policy / 2:
            sign = f"from the untrained model's by only {gap.to_reference / gap.tokens:.2g}"
        else:
            return
        raise AblateError(
            f"{where}, the sampler's log-probabilities differ from the trainer's by {gap.mean:.2g} per token, and "
            f"{sign}. It samples from stale or other weights, so nothing of this was used. Try engine=native, or with "
            "that fast_paths=false. If you know the gap to be harmless, set engine.max_logprob_gap above it."
        )


class SpotChecked:
    """For evaluation, which has no update to show the gap. It scores the start of a few completions of each process."""

    def __init__(self, engine: Engine, model: PreTrainedModel, guard: Guard, processes: int = 1) -> None:
        self.name, self._engine, self._model, self._guard, self._processes = (
            engine.name,
            engine,
            model,
            guard,
            processes,
        )

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        groups, temperature = self._engine.generate(requests, sampling, on_finished), sampling.temperature or 1.0
        for rank in range(min(self._processes, len(requests))):  # requests are dealt in turn
            places = range(rank, len(requests), self._processes)[:CHECKED_COMPLETIONS]
            gaps = [self._gap(requests[place], groups[place][0], temperature) for place in places]
            self._guard.check(sum(gaps, Gap()), temperature, "In an evaluation")
        return groups

    @torch.no_grad()
    def _gap(self, request: Request, completion: Completion, temperature: float) -> Gap:
        asked = [request.prompt], [completion.tokens[:CHECKED_TOKENS]], temperature
        policy = score(self._model, *asked).logprobs[0]
        with adapter_off(self._model) as has_one:
            reference = score(self._model, *asked).logprobs[0] if has_one else None
        return Gap.of(len(policy), policy.new_tensor(completion.logprobs[:CHECKED_TOKENS]), policy, reference)
