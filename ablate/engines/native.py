"""Generate with the trainer's own model."""

from collections.abc import Callable, Sequence

from transformers import PreTrainedModel

from ablate.engines.budget import cache_tokens
from ablate.engines.continuous import ContinuousBatches
from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.padded import PaddedBatches
from ablate.models.fused.decoder import is_known
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import Tokens


class NativeEngine:
    name = "native"

    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int | None, fast: bool = True) -> None:
        budget = cache_tokens(batch_tokens, Sizes.of(model.config), model.device, model.dtype)
        self._batches = (ContinuousBatches if fast and is_known(model) else PaddedBatches)(model, end_tokens, budget)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        return self._batches.generate(requests, sampling, on_finished) if requests else []
