"""The fast way to decode: rows of different lengths in one pass, beside the prefill of new prompts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ablate.models.fused.cpu import idle_rows, packs_weights, return_freed_memory, row_multiple
from ablate.models.fused.decoder import Attend, Decoder
from ablate.models.fused.kv_cache import CacheIndices, KVCache
from ablate.models.fused.pages import Run
from ablate.models.fused.projection import adapted, merged, packed


class PassIndices(NamedTuple):
    """All that the device must be told for one pass."""

    tokens: Tensor
    outputs: Tensor | None  # the tokens whose next logits are wanted, or None for all
    cache: CacheIndices


class Decoding:
    """The model and its KV cache, for one version of the weights, in inference mode."""

    def __init__(self, model: Any) -> None:
        return_freed_memory(model)
        is_packed = packs_weights(model, model.device, model.dtype)
        self._decoder = Decoder(model, packed if is_packed else merged)
        self._head = (packed if is_packed else adapted)(model.get_output_embeddings())
        self.cache = KVCache(model)
        self.row_multiple = 1 if is_packed else row_multiple(model.device, model.config.hidden_size)

    def index(self, decoded: Sequence[Run], prefilled: Sequence[tuple[Run, int]]) -> PassIndices:
        """Return the indices of a pass, on the CPU.

        The pass gives logits after every token of `decoded`. Each of `prefilled` comes with the number of rows that
        start from it, and gives the logits after its last token so many times.
        """
        tokens = [token for run in decoded for token in run.tokens]
        outputs = list(range(len(tokens)))
        for run, rows in prefilled:
            tokens += run.tokens
            outputs += [len(tokens) - 1] * rows
        return PassIndices(
            tokens=torch.from_numpy(np.array(tokens)),
            outputs=torch.from_numpy(np.array(outputs)) if prefilled else None,
            cache=self.cache.index(decoded, [run for run, _ in prefilled]),
        )

    def next_logits(self, indices: PassIndices) -> Tensor:
        """Take the pass whose indices are now on the device, and return its logits [outputs, vocabulary]."""
        attend, positions = self.cache.attention(indices.cache), indices.cache.positions
        if indices.outputs is None:
            return self._padded_logits(indices.tokens, positions, attend)
        return self._head(self._decoder(indices.tokens, positions, attend)[indices.outputs]).float()

    def _padded_logits(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Return the logits after each token, from a pass that has as many idle rows as make it faster."""
        count = len(tokens)
        if not (idle := idle_rows(count, self.row_multiple)):
            return self._head(self._decoder(tokens, positions, attend)).float()

        def padded(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            return pad(attend(layer, queries[:count], kv[:count]), (0, 0, 0, 0, 0, idle))

        hidden = self._decoder(pad(tokens, (0, idle)), pad(positions, (0, idle)), padded)
        return self._head(hidden)[:count].float()
