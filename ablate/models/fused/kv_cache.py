"""The keys and values of the rows that are being generated, and attention over them. Rows fill the first slots."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ablate.models.fused.attention import causal_attention, position_mask
from ablate.models.fused.decoder import Attend
from ablate.models.fused.resuming import ResumedRows

GROWTH = 256  # positions
CALL_COST = {"cpu": 2**18, "cuda": 2**26}  # of one more call to attention, in numbers read


class KVCache:
    """A KV cache with a slot for each row. It grows as the rows do. `budget` is in tokens."""

    def __init__(self, model: Any, budget: int) -> None:
        config, self._device, self._budget = model.config, model.device, budget
        heads, width = config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        self._longest = self._wanted_slots = 0
        self._used = 0  # no row is longer
        # For each layer: [keys and values, slots, key heads, positions, width].
        self._layers = [model.lm_head.weight.new_zeros(2, 0, heads, 0, width)] * config.num_hidden_layers
        self._spare = CALL_COST[self._device.type] // (2 * heads * width)
        self._shared_prefix: list[Tensor] = []  # for each layer: [1, positions, keys and values, key heads, width]

    def begin(self, longest: int, wanted_slots: int) -> None:
        """Get ready for rows of up to `longest` positions, and hold `wanted_slots` of them as long as they fit."""
        self._shared_prefix, self._wanted_slots, self._used = [], wanted_slots, min(self._used, longest)
        # Rows that are kept will be longer in the next call, which should not have to copy them all.
        self._longest = max(longest, self._budget // wanted_slots) if wanted_slots else longest

    def reserve(self, slots: int, length: int) -> int:
        """Make room for so many rows of this length, and return how many slots there are. Any others are lost."""
        self._used = max(self._used, length)
        _, had_slots, heads, had_length, width = self._layers[0].shape
        if length <= had_length and slots <= had_slots:
            return int(had_slots)
        length = min(self._used + max(GROWTH, self._used // 8), self._longest)
        slots = max(slots, min(self._wanted_slots, self._budget // length))
        kept_slots, kept_length = min(had_slots, slots), min(had_length, length)
        for layer, cache in enumerate(self._layers):
            self._layers[layer] = cache.new_zeros(2, slots, heads, length, width)  # a NaN would pass the mask
            self._layers[layer][:, :kept_slots, :, :kept_length] = cache[:, :kept_slots, :, :kept_length]
        return slots

    @property
    def prefix_length(self) -> int:
        """The number of tokens at the start of every prompt that are cached already."""
        return self._shared_prefix[0].shape[1] if self._shared_prefix else 0

    def attend_to_prefix(self, layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        """Attend over the prefix that all prompts share, and cache it. This pass comes before any new prompt."""
        self._shared_prefix.append(kv[None].clone())
        return causal_attention(queries[None], self._shared_prefix[layer])

    def attention(
        self, positions: Sequence[int], at: Tensor, resumed: Sequence[range], prompts: Sequence[tuple[int, int]]
    ) -> Attend:
        """Return the attention for one token of each row, at `positions`, then for resumed rows, then for new prompts.

        `at` holds the positions on the device. `resumed` gives the positions that are new to each of the next slots.
        `prompts` gives the whole length of each, and the number of rows that start from it, in the slots after those.
        """
        count, dtype = len(positions), self._layers[0].dtype
        slots = torch.arange(count, device=self._device)
        alike = [(shape, len(list(same))) for shape, same in groupby(prompts)]
        runs = [
            (run, length, position_mask(at[run, None], length, dtype)) for run, length in _runs(positions, self._spare)
        ]
        resumed_runs = ResumedRows.in_runs(resumed, first_slot=count, spare=self._spare, like=self._layers[0])

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            cache, outputs = self._layers[layer], []
            if count:
                cache[:, slots, :, at] = kv[:count]
            for run, length, mask in runs:
                # The heads that share a key head stand as its queries, so that its cache is read once.
                grouped = queries[run].unflatten(1, (kv.shape[2], -1))
                k, v = cache[:, run, :, :length]
                outputs.append(scaled_dot_product_attention(grouped, k, v, mask).flatten(1, 2))
            token, slot = count, count + len(resumed)
            for resumed_rows in resumed_runs:
                span = slice(token, token + resumed_rows.tokens)
                outputs.append(resumed_rows.attend(cache, queries[span], kv[span]))
                token = span.stop
            for (length, rows), number in alike:
                span = slice(token, token + number * (length - self.prefix_length))
                own_queries, own = (each[span].unflatten(0, (number, -1)) for each in (queries, kv))
                if self._shared_prefix:
                    own = torch.cat([self._shared_prefix[layer].expand(number, -1, -1, -1, -1), own], dim=1)
                taken = cache[:, slot : slot + number * rows, :, :length].unflatten(1, (number, rows))
                taken.copy_(own.permute(2, 0, 3, 1, 4)[:, :, None])
                outputs.append(causal_attention(own_queries, own))
                token, slot = span.stop, slot + number * rows
            return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

        return attend

    def move(self, sources: Mapping[int, int]) -> None:
        """Give each of these slots the keys and values that its source has now. Rows may swap places."""
        for cache in self._layers if sources else ():
            used, unread, overwritten = cache[:, :, :, : self._used], set(sources.values()), {}
            for slot, source in sources.items():
                if slot in unread:
                    overwritten[slot] = used[:, slot].clone()
                used[:, slot] = overwritten.pop(source) if source in overwritten else used[:, source]
                unread.remove(source)


def _runs(positions: Sequence[int], spare: int) -> Iterator[tuple[slice, int]]:
    """Yield runs of neighbouring rows with their longest length. Each has at most about `spare` unused positions.

    In one run, a single rambling answer would make every row read as many positions as it has.
    """
    start = longest = used = 0
    for slot, position in enumerate(positions):
        if max(longest, position + 1) * (slot + 1 - start) - (used + position + 1) > spare:
            yield slice(start, slot), longest
            start, longest, used = slot, 0, 0
        longest, used = max(longest, position + 1), used + position + 1
    if positions:
        yield slice(start, len(positions)), longest
