"""The keys and values of the rows that are being generated, in pages, and the choice of how to attend to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablate.models.fused.decoder import Attend
from ablate.models.fused.gathered_attention import GatheredAttention, in_batches
from ablate.models.fused.paged_attention import PagedAttention, own_pages
from ablate.models.fused.pages import Pages, PageTable, Run

# These count the numbers in one layer's keys and values.
CALL_COST = {"cpu": 2**18, "cuda": 2**26}  # reading so many takes as long as one more call to attention
SMALL_CACHE = {"cpu": 2**19, "cuda": 2**27}  # copying so many takes as long as paged attention's further kernels
LARGEST_COPY = {"cpu": 2**21, "cuda": 2**28}


class CacheIndices(NamedTuple):
    """How one pass uses the cache. The host works them out, and moves them to the device at once."""

    swapped_to: Tensor  # the places of the pages that move before the pass
    swapped_from: Tensor
    positions: Tensor  # [tokens]
    places: Tensor  # [tokens]: the page into which each token's key and value go
    offsets: Tensor
    attentions: tuple[PagedAttention | GatheredAttention, ...]  # for one stretch of the tokens after another


class KVCache:
    """A paged KV cache. A page takes memory on a CPU only once it has been used."""

    def __init__(self, model: Any) -> None:
        config, device = model.config, model.device.type
        self.pages, self._heads, self._key_heads = Pages(), config.num_attention_heads, config.num_key_value_heads
        width = model.model.layers[0].self_attn.head_dim
        # For each layer: [keys and values, places, key heads, tokens of a page, width].
        empty = model.lm_head.weight.new_empty(2, 0, self._key_heads, self.pages.page_tokens, width)
        self._layers = [empty] * config.num_hidden_layers
        self._cleared = 0  # places
        self._spare, self._small, self._largest_copy = (
            numbers[device] // (2 * self._key_heads * width) for numbers in (CALL_COST, SMALL_CACHE, LARGEST_COPY)
        )

    def grow(self, pages: int) -> None:
        """Make room for at least so many pages."""
        if pages <= len(self.pages):
            return
        self.pages.grow(pages)
        for layer, cache in enumerate(self._layers):
            self._layers[layer] = cache.new_empty(2, pages, *cache.shape[2:])
            self._layers[layer][:, : self._cleared] = cache[:, : self._cleared]

    def index(self, decoded: Sequence[Run], prefilled: Sequence[Run]) -> CacheIndices:
        """Return the indices for a pass over these runs, on the CPU. `attention` must be given them next."""
        tables, swaps = [], (np.zeros(0, np.int64),) * 2
        attentions: list[PagedAttention | GatheredAttention] = []
        if decoded:
            tables.append(table := PageTable.of(decoded, self.pages))
            if len(decoded) * table.positions.max() < self._small:
                attentions.append(GatheredAttention.of(table, self.pages))
            else:
                swaps = self.pages.move_to_front(own_pages(table, self.pages))
                attentions.append(PagedAttention.of(table, self.pages, self._key_heads))
        for batch in in_batches(prefilled, self._spare, self._largest_copy):
            tables.append(table := PageTable.of(batch, self.pages))
            attentions.append(GatheredAttention.of(table, self.pages))
        of_tables = [(table.positions, *table.destinations(self.pages)) for table in tables]
        positions, places, offsets = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*of_tables, strict=True))
        swapped_to, swapped_from = map(torch.from_numpy, swaps)
        return CacheIndices(swapped_to, swapped_from, positions, places, offsets, tuple(attentions))

    def attention(self, indices: CacheIndices) -> Attend:
        """Return the attention of a pass. It stores all keys first, so a run can read those of one before it."""
        for cache in self._layers:
            if self._cleared < self.pages.touched:
                cache[:, self._cleared : self.pages.touched].zero_()  # a NaN would pass the mask
            if len(indices.swapped_to):
                cache.index_copy_(1, indices.swapped_to, cache.index_select(1, indices.swapped_from))
        self._cleared = self.pages.touched
        parts = [attention.prepare(self._layers[0], self._heads) for attention in indices.attentions]
        sizes = [attention.tokens for attention in indices.attentions]

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            cache = self._layers[layer]
            cache[:, indices.places, :, indices.offsets] = kv
            if len(parts) == 1:
                return parts[0](cache, queries)
            return torch.cat([part(cache, own) for part, own in zip(parts, queries.split(sizes), strict=True)])

        return attend
