"""The sampler and the trainer must hold the same policy. Their log-probabilities then differ by rounding alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Engine, Request, Sampling
from ablate.errors import AblateError
from ablate.training.logprobs import score

# Of the mean absolute difference per token. docs/engines.md has the healthy figures.
USUAL_LIMITS = {torch.float32: 0.01, torch.bfloat16: 0.5}
CHECKED_COMPLETIONS, CHECKED_TOKENS = 8, 64


@dataclass(frozen=True)
class Guard:
    dtype: torch.dtype
    limit: float | None = None  # None is the usual one

    def check(self, gap: float, temperature: float, where: str) -> None:
        limit = self.limit or USUAL_LIMITS[self.dtype] / min(temperature, 1.0)  # cooling magnifies the rounding
        if not gap <= limit:
            raise AblateError(
                f"{where}, the sampler's log-probabilities differ from the trainer's by {gap:.2g} per token, and "
                f"rounding explains at most {limit:.2g}. It samples from stale or other weights, so nothing of this "
                "was used. Try engine=native. If you know the gap to be harmless, raise engine.max_logprob_gap."
            )


class SpotChecked:
    """For evaluation, which has no update to show the gap. It scores the start of a few completions."""

    def __init__(self, engine: Engine, model: PreTrainedModel, guard: Guard) -> None:
        self.name, self._engine, self._model, self._guard = engine.name, engine, model, guard

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        groups, gaps = self._engine.generate(requests, sampling, on_finished), []
        temperature, stride = sampling.temperature or 1.0, max(len(requests) // CHECKED_COMPLETIONS, 1)
        for request, (first, *_) in zip(requests[::-stride], groups[::-stride], strict=True):
            with torch.no_grad():
                own = score(self._model, [request.prompt], [first.tokens[:CHECKED_TOKENS]], temperature).logprobs[0]
            gaps.append((own - own.new_tensor(first.logprobs[:CHECKED_TOKENS])).abs())
        self._guard.check(torch.cat(gaps).mean().item(), temperature, "In an evaluation")
        return groups
