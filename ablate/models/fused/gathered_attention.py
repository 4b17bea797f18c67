"""Attention over a copy of each run's pages, in one fused kernel. It suits prefills, and a small cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ablate.models.fused.attention import causal_attention, fused_attention, position_mask
from ablate.models.fused.pages import Pages, PageTable, Run

# From one layer's cache [keys and values, places, key heads, tokens of a page, width] and queries [N, heads, width].
AttendToCache = Callable[[Tensor, Tensor], Tensor]


class GatheredAttention(NamedTuple):
    """The indices for runs that attend together. They are padded to the most new tokens, and to the longest history."""

    starts: Tensor  # [runs, pages]: the position of each page's first token
    places: Tensor  # the same shape
    padded: Tensor  # [runs, queries]: each query's token. A run's last token stands in for its padding
    at: Tensor  # the same shape: each query's position
    unpadded: Tensor  # [tokens]: each token's query
    length: int
    is_even: bool  # whether all runs have the same positions

    @classmethod
    def of(cls, table: PageTable, pool: Pages) -> "GatheredAttention":
        offsets, counts = np.arange(table.counts.max()), table.counts[:, None]
        padded = counts.cumsum(axis=0) - counts + np.minimum(offsets, counts - 1)
        at = table.positions[padded]
        return cls(
            starts=torch.from_numpy(table.starts),
            places=torch.from_numpy(pool.place[table.pages]),
            padded=torch.from_numpy(padded),
            at=torch.from_numpy(at),
            unpadded=torch.from_numpy(np.flatnonzero(offsets < counts)),
            length=int(at.max()) + 1,
            is_even=bool((at == at[0]).all()),
        )

    @property
    def tokens(self) -> int:
        return len(self.unpadded)

    def prepare(self, like: Tensor, heads: int) -> AttendToCache:
        """Return the attention for every layer of this pass. `like` is one layer's cache."""
        (runs, queries_of_run), key_heads, width = self.padded.shape, like.shape[2], like.shape[4]
        vectors = self._vectors(like)
        is_causal = self.is_even and queries_of_run > 1
        # The heads that share a key head stand as further queries of it, so that its keys are read once.
        at = self.at if queries_of_run == 1 else self.at.repeat(1, heads // key_heads)
        mask = None if is_causal else position_mask(at, self.length, like.dtype)

        def attend(cache: Tensor, queries: Tensor) -> Tensor:
            kv = cache.view(-1, width).index_select(0, vectors).view(2, runs, key_heads, self.length, width)
            if is_causal:
                return causal_attention(queries.unflatten(0, (runs, -1)), kv.permute(1, 3, 0, 2, 4))
            if queries_of_run == 1:
                grouped = queries.unflatten(1, (key_heads, -1))
                return fused_attention(grouped, kv[0], kv[1], mask).flatten(1, 2)
            grouped = queries.index_select(0, self.padded.flatten()).view(runs, -1, heads, width).transpose(1, 2)
            outputs = fused_attention(grouped.reshape(runs, key_heads, -1, width), kv[0], kv[1], mask)
            return outputs.reshape(grouped.shape).transpose(1, 2).flatten(0, 1).index_select(0, self.unpadded)

        return attend

    def _vectors(self, like: Tensor) -> Tensor:
        """Return the index of each key and value among all vectors of a layer: [2 × runs × key heads × length]."""
        _, places, key_heads, page_tokens, _ = like.shape
        positions = torch.arange(self.length, device=like.device).minimum(self.at[:, -1:])
        column = torch.searchsorted(self.starts, positions, right=True) - 1
        first_head = (self.places * (key_heads * page_tokens) - self.starts).gather(1, column) + positions
        heads = torch.arange(0, key_heads * page_tokens, page_tokens, device=like.device)
        halves = torch.arange(2, device=like.device) * (places * key_heads * page_tokens)
        return (first_head[:, None] + (halves[:, None, None, None] + heads[:, None])).flatten()


def in_batches(runs: Sequence[Run], spare: int, most_tokens: int) -> Iterator[Sequence[Run]]:
    """Cut the runs into batches that copy at most `most_tokens`, or one run.

    Padding at most doubles a batch's pairs of query and key, plus `spare`.
    """
    first = queries = length = pairs = 0
    for index, run in enumerate(runs):
        own_pairs, count = len(run.tokens) * run.stop, index + 1 - first
        queries, length, pairs = max(queries, len(run.tokens)), max(length, run.stop), pairs + own_pairs
        if count > 1 and (count * queries * length > 2 * pairs + spare or count * length > most_tokens):
            yield runs[first:index]
            first, queries, length, pairs = index, len(run.tokens), run.stop, own_pairs
    if runs:
        yield runs[first:]
