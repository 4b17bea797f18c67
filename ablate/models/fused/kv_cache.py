"""The keys and values of the rows that are being generated, and attention over them. Rows fill the first slots."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ablate.models.allocator import return_freed_memory
from ablate.models.fused.attention import causal
from ablate.models.fused.decoder import Attend

GROWTH = 64  # positions
CALL_COST = {"cpu": 2**18, "cuda": 2**26}  # of one more call to attention, in numbers read


class Cache:
    def __init__(self, model: Any, longest: int) -> None:
        """It grows as rows do, to `longest` positions at most."""
        config, self._device, self._longest = model.config, model.device, longest
        heads, width = config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        self._model = model
        self.slots = 0  # that are wanted from now on
        # For each layer: [keys and values, slots, key heads, positions, width].
        self._layers = [model.lm_head.weight.new_zeros(2, 0, heads, 0, width)] * config.num_hidden_layers
        self._spare = CALL_COST[self._device.type] // (2 * heads * width)
        self._opening: list[Tensor] = []  # for each layer: [1, positions, keys and values, key heads, width]

    @property
    def opened(self) -> int:
        """How many tokens at the start of every prompt need no further pass."""
        return self._opening[0].shape[1] if self._opening else 0

    def attend_to_opening(self, layer: int, queries: Tensor, new: Tensor) -> Tensor:
        """For one pass, before any other, over the tokens with which all prompts start."""
        self._opening.append(new[None].clone())
        return causal(queries[None], self._opening[layer])

    def attention(self, positions: Sequence[int], prompts: Sequence[tuple[int, int]]) -> Attend:
        """For a pass over one token of each row, at `positions`, and then over new prompts without their opening.

        `prompts` gives the whole length of each, and the number of rows that start from it. They take the next slots.
        """
        self._make_room(max([*(position + 1 for position in positions), *(length for length, _ in prompts)]))
        count, dtype = len(positions), self._layers[0].dtype
        slots, at = torch.arange(count, device=self._device), torch.tensor(positions, device=self._device)
        alike, runs = [(shape, len(list(each))) for shape, each in groupby(prompts)], []
        for run, length in _runs(positions, self._spare):
            unseen = torch.arange(length, device=self._device) > at[run, None, None, None]
            runs.append((run, length, torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)))

        def attend(layer: int, queries: Tensor, new: Tensor) -> Tensor:
            cache, outputs = self._layers[layer], []
            if count:
                cache[:, slots, :, at] = new[:count]
            for run, length, mask in runs:
                # The heads that share a key head stand as its queries, so that its cache is read once.
                asking = queries[run].unflatten(1, (new.shape[2], -1))
                k, v = cache[:, run, :, :length]
                outputs.append(scaled_dot_product_attention(asking, k, v, mask).flatten(1, 2))
            token = slot = count
            for (length, rows), number in alike:
                span = slice(token, token + number * (length - self.opened))
                asking, own = (each[span].unflatten(0, (number, -1)) for each in (queries, new))
                if self._opening:
                    own = torch.cat([self._opening[layer].expand(number, -1, -1, -1, -1), own], dim=1)
                taken = cache[:, slot : slot + number * rows, :, :length].unflatten(1, (number, rows))
                taken.copy_(own.permute(2, 0, 3, 1, 4)[:, :, None])
                outputs.append(causal(asking, own))
                token, slot = span.stop, slot + number * rows
            return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

        return attend

    def keep(self, going: Sequence[bool]) -> list[int]:
        """The last rows move into the slots of finished ones. Returns each slot's former slot."""
        order = list(range(sum(going)))
        holes = [slot for slot in order if not going[slot]]
        movers = [slot for slot in range(len(order), len(going)) if going[slot]]
        for hole, mover in zip(holes, movers, strict=True):
            order[hole] = mover
            for cache in self._layers:
                cache[:, hole] = cache[:, mover]
        return order

    def _make_room(self, length: int) -> None:
        _, slots, heads, had, width = self._layers[0].shape
        if length > had:
            kept, length = min(slots, self.slots), min(length + max(GROWTH, length // 8), self._longest)
            for layer, cache in enumerate(self._layers):
                self._layers[layer] = cache.new_zeros(2, self.slots, heads, length, width)  # a NaN would pass the mask
                self._layers[layer][:, :kept, :, :had] = cache[:, :kept]
                if layer % 4 == 3:
                    return_freed_memory(self._model)  # no larger tensor fits the holes of the old ones


def _runs(positions: Sequence[int], spare: int) -> Iterator[tuple[slice, int]]:
    """Neighbouring rows and their longest length, with about `spare` unused positions each at most.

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
