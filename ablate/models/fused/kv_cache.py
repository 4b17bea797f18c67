"""The keys and values of the rows that are being generated, and attention over them. Rows fill the first slots."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ablate.models.fused.attention import causal_attention
from ablate.models.fused.decoder import Attend

GROWTH = 256  # positions
MASK_ALIGNMENT = 16  # of a mask's rows. CUDA's attention would pad any other mask again in every layer
CALL_COST = {"cpu": 2**18, "cuda": 2**26}  # of one more call to attention, in numbers read


class KVCache:
    """A KV cache with a slot for each row. It grows as the rows do, to `longest` positions at most."""

    def __init__(self, model: Any, longest: int) -> None:
        config, self._device, self._longest = model.config, model.device, longest
        heads, width = config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        self.slots = 0  # how many rows it must hold when it next grows
        # For each layer: [keys and values, slots, key heads, positions, width].
        self._layers = [model.lm_head.weight.new_zeros(2, 0, heads, 0, width)] * config.num_hidden_layers
        self._spare = CALL_COST[self._device.type] // (2 * heads * width)
        self._shared_prefix: list[Tensor] = []  # for each layer: [1, positions, keys and values, key heads, width]

    @property
    def prefix_length(self) -> int:
        """The number of tokens at the start of every prompt that are cached already."""
        return self._shared_prefix[0].shape[1] if self._shared_prefix else 0

    def attend_to_prefix(self, layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        """Attend over the prefix that all prompts share, and cache it. This pass comes before any other."""
        self._shared_prefix.append(kv[None].clone())
        return causal_attention(queries[None], self._shared_prefix[layer])

    def attention(self, positions: Sequence[int], at: Tensor, prompts: Sequence[tuple[int, int]]) -> Attend:
        """Return the attention for one token of each row, at `positions`, and then for new prompts after the prefix.

        `at` holds the positions on the device. `prompts` gives the whole length of each, and the number of rows that
        start from it. They take the next slots.
        """
        self._make_room(max([*(position + 1 for position in positions), *(length for length, _ in prompts)]))
        count, dtype = len(positions), self._layers[0].dtype
        slots = torch.arange(count, device=self._device)
        alike, runs = [(shape, len(list(each))) for shape, each in groupby(prompts)], []
        for run, length in _runs(positions, self._spare):
            masked = torch.arange(length + -length % MASK_ALIGNMENT, device=self._device) > at[run, None, None, None]
            mask = torch.zeros_like(masked, dtype=dtype).masked_fill_(masked, -torch.inf)
            runs.append((run, length, mask[..., :length]))

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            cache, outputs = self._layers[layer], []
            if count:
                cache[:, slots, :, at] = kv[:count]
            for run, length, mask in runs:
                # The heads that share a key head stand as its queries, so that its cache is read once.
                grouped = queries[run].unflatten(1, (kv.shape[2], -1))
                k, v = cache[:, run, :, :length]
                outputs.append(scaled_dot_product_attention(grouped, k, v, mask).flatten(1, 2))
            token = slot = count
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

    def move(self, slot: int, target: int) -> None:
        """Copy a row's keys and values to another slot."""
        for cache in self._layers:
            cache[:, target] = cache[:, slot]

    def _make_room(self, length: int) -> None:
        _, slots, heads, had, width = self._layers[0].shape
        if length > had:
            kept, length = min(slots, self.slots), min(length + max(GROWTH, length // 8), self._longest)
            for layer, cache in enumerate(self._layers):
                self._layers[layer] = cache.new_zeros(2, self.slots, heads, length, width)  # a NaN would pass the mask
                self._layers[layer][:, :kept, :, :had] = cache[:, :kept]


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
