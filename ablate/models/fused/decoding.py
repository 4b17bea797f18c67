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
    """The model and the KV cache of one call to generate, in inference mode. No sequence may exceed `longest`."""

    def __init__(self, model: Any, prompts: Sequence[Tokens], longest: int) -> None:
        return_freed_memory(model)
        self._decoder, self._head = Decoder(model, merged), adapted(model.get_output_embeddings())
        self.cache, self._width = KVCache(model, longest), model.config.hidden_size
        # Prefix caching: the system message and worked examples go through the model once. A last token never does.
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        prefix = [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, columns)]
        if len(prompts) > 1 and len(prefix) >= SHORTEST_SHARED_PREFIX:
            ids, positions = indices([prefix, range(len(prefix))], model.device)
            self._decoder(ids, positions, self.cache.attend_to_prefix)
        # Each row's last token and its position stay on the device. The host keeps its own count of the positions.
        self._tokens, self._at = torch.zeros(2, 0, dtype=torch.long, device=model.device)
        self._positions: list[int] = []

    def next_logits(self, new: Sequence[tuple[Tokens, int]]) -> Tensor:
        """Return the logits [rows, vocabulary] that follow each row's last token, and then those of new rows.

        `new` gives prompts, each with the number of rows that start from it. Call `append` next.
        """
        attend = self.cache.attention(self._positions, self._at, [(len(prompt), count) for prompt, count in new])
        if not new:
            return self._padded_logits(attend)
        tokens: list[int] = []
        positions: list[int] = []
        last, rows, skipped = list(range(len(self._positions))), len(self._positions), self.cache.prefix_length
        for prompt, count in new:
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

    def keep(self, going: Sequence[bool]) -> list[int]:
        """Move the last rows into the slots of finished ones, and return where each slot's row was before."""
        order = list(range(count := sum(going)))
        holes = [slot for slot in order if not going[slot]]
        movers = [slot for slot in range(count, len(going)) if going[slot]]
        for hole, mover in zip(holes, movers, strict=True):
            order[hole], self._tokens[hole], self._at[hole] = mover, self._tokens[mover], self._at[mover]
            self.cache.move(mover, hole)
        self._tokens, self._at = self._tokens[:count], self._at[:count]
        self._positions = [self._positions[slot] for slot in order]
        return order
