"""Generate with the trainer's own model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import torch
from transformers import PreTrainedModel

from ablate.engines.continuous import ContinuousBatches
from ablate.engines.interface import Completion, Request, Sampling, Weights
from ablate.engines.padded import PaddedBatches
from ablate.engines.stopping import Decode, Stopper
from ablate.models.fused.decoder import is_supported
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import Tokens

CACHE_BYTES = 1.2e9  # the same on every CPU, since batches decide the rounding. A cell on a GPU sizes its own


def cache_tokens(wanted: int | None, sizes: Sizes, dtype: torch.dtype) -> int:
    """Return `engine.batch_tokens`, or for null as many tokens as the usual KV cache holds."""
    return wanted or int(CACHE_BYTES / (sizes.cache_per_token * dtype.itemsize))


class NativeEngine:
    """An engine that shares the trainer's model, and so always has its weights."""

    name, shares_model = "native", True

    def __init__(
        self,
        model: PreTrainedModel,
        end_tokens: Tokens,
        batch_tokens: int | None,
        fast: bool = True,
        decode: Decode | None = None,
    ) -> None:
        sizes = Sizes.of(model.config)
        self._budget = cache_tokens(batch_tokens, sizes, model.dtype)
        self._state_tokens = sizes.state_tokens(model.dtype.itemsize)
        self._splits_groups = model.device.type != "cpu"  # on a CPU the budget is no hard limit
        batching = ContinuousBatches if fast and is_supported(model) else PaddedBatches
        self._batches = batching(model, end_tokens, self._budget, Stopper(decode))
        self._version: int | None = None

    def update_weights(self, weights: Weights) -> None:
        """Drop whatever other weights have computed. The model holds these already."""
        if weights.version != self._version:
            self._batches.drop_cache()
            self._version = weights.version

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Generate in batches of whole groups. On a GPU, a group that exceeds the KV cache is cut up first."""
        if not requests:
            self._batches.drop_cache()
            return []
        if not self._splits_groups:
            return self._batches.generate(requests, sampling, on_finished)
        longest = max(len(request.prompt) + request.limit(sampling) for request in requests)
        rows = max(self._budget // (longest + self._state_tokens), 1)
        pieces = [
            replace(request, seeds=request.seeds[start : start + rows])
            for request in requests
            for start in range(0, len(request.seeds), rows)
        ]
        completions = chain.from_iterable(self._batches.generate(pieces, sampling, on_finished))
        return [[next(completions) for _ in request.seeds] for request in requests]
