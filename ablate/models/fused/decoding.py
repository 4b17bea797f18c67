"""The fast way to decode: rows of different lengths in one pass, beside the prefill of new prompts."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ablate.models.fused.cpu import idle_rows, return_freed_memory
from ablate.models.fused.decoder import Attend, Decoder
from ablate.models.fused.kv_cache import KVCache
from ablate.models.fused.projection import adapted, merged
from ablate.models.tokenizer import Tokens
from ablate.models.transfer import indices

SHORTEST_SHARED_PREFIX = 16  # fewer tokens are not worth a pass of their own


class Decoding:
    """The model and its KV cache, for one version of the weights, in inference mode. `budget` is in tokens."""

    def __init__(self, model: Any, budget: int) -> None:
        return_freed_memory(model)
        self._decoder, self._head = Decoder(model, merged), adapted(model.get_output_embeddings())
        self.cache, self._width = KVCache(model, budget), model.config.hidden_size
        self.shared_prefix: list[int] = []
        # Each row's last token and its position stay on the device. The host keeps its own count of the positions.
        self._tokens, self._at = torch.zeros(2, 0, dtype=torch.long, device=model.device)
        self._positions: list[int] = []

    def begin(self, prompts: Sequence[Tokens], longest: int, wanted_slots: int) -> None:
        """Get ready for the prompts of one call. See `KVCache.begin` for the other arguments."""
        self.cache.begin(longest, wanted_slots)
        # Prefix caching: the system message and worked examples go through the model once. A last token never does.
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        prefix = [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, columns)]
        self.shared_prefix = prefix if len(prompts) > 1 and len(prefix) >= SHORTEST_SHARED_PREFIX else []

    def next_logits(self, resumed: Sequence[tuple[Tokens, int]], new: Sequence[tuple[Tokens, int]]) -> Tensor:
        """Return the logits [rows, vocabulary] that follow each row's last token, and then those of further rows.

        `resumed` gives the prompts of the rows in the next slots, each with the number of its tokens that are cached
        there. `new` gives prompts, each with the number of rows that start from it. Call `append` next.
        """
        if new and self.cache.prefix_length < len(self.shared_prefix):
            ids, at = indices([self.shared_prefix, range(len(self.shared_prefix))], self._at.device)
            self._decoder(ids, at, self.cache.attend_to_prefix)
        attend = self.cache.attention(
            self._positions,
            self._at,
            resumed=[range(cached, len(prompt)) for prompt, cached in resumed],
            prompts=[(len(prompt), count) for prompt, count in new],
        )
        if not (resumed or new):
            return self._padded_logits(attend)
        prefills = [(prompt, cached, 1) for prompt, cached in resumed]
        prefills += [(prompt, len(self.shared_prefix), count) for prompt, count in new]
        tokens: list[int] = []
        positions: list[int] = []
        last, rows = list(range(len(self._positions))), len(self._positions)
        for prompt, skipped, count in prefills:
            tokens += prompt[skipped:]
            positions += range(skipped, len(prompt))
            last += [rows + len(tokens) - 1] * count
            self._positions += [len(prompt) - 1] * count
        new_tokens, new_at, index = indices([tokens, positions, last], self._at.device)
        hidden = self._decoder(torch.cat([self._tokens, new_tokens]), at := torch.cat([self._at, new_at]), attend)
        self._at = at[index]
        return self._head(hidden[index]).float()

    def _padded_logits(self, attend: Attend) -> Tensor:
        """Return the rows' next logits, from a pass that has as many idle rows as make it faster."""
        count = len(self._tokens)
        if not (idle := idle_rows(count, self._decoder.device, self._width)):
            return self._head(self._decoder(self._tokens, self._at, attend)).float()

        def padded(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            return pad(attend(layer, queries[:count], kv[:count]), (0, 0, 0, 0, 0, idle))

        hidden = self._decoder(pad(self._tokens, (0, idle)), pad(self._at, (0, idle)), padded)
        return self._head(hidden)[:count].float()

    def append(self, tokens: Tensor) -> None:
        """Give each row its next token."""
        self._tokens, self._at, self._positions = tokens, self._at + 1, [each + 1 for each in self._positions]

    def keep(self, slots: Sequence[int]) -> None:
        """Go on with the rows that were in these slots, in this order. The caller moves their cache."""
        (index,) = indices([slots], self._at.device)
        self._tokens, self._at = self._tokens[index], self._at[index]
        self._positions = [self._positions[slot] for slot in slots]
