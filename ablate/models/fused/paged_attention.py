"""Attention for decoding, which reads each page once, however many rows share it, and copies no row's own pages.

Every page is attended to by itself, with the queries of all the tokens that read it. A token's outputs from its pages
are then averaged, each weighted by that page's share of the token's softmax.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ablate.models.device import has_bf16
from ablate.models.fused.cpu import fastest_matmul
from ablate.models.fused.gathered_attention import AttendToCache
from ablate.models.fused.pages import Integers, Pages, PageTable

TIER_RATIO = 8  # pages are multiplied together if their numbers of readers lie within this factor


class Tier(NamedTuple):
    """Pages with a like number of readers, which are padded to the most."""

    places: Tensor | None  # None for the pages of single rows, which lie at the first places
    readers: Tensor  # [pages, readers]: their tokens
    visible: Tensor  # the same shape: how many of the page's tokens each one sees


class PagedAttention(NamedTuple):
    """The indices for one pass. Its results, one for each page, key head and reader, lie tier after tier."""

    tiers: tuple[Tier, ...]
    results: Tensor  # [tokens, key heads, pages]: where each token's results lie, or -1 for padding

    @classmethod
    def of(cls, table: PageTable, pool: Pages, key_heads: int) -> "PagedAttention":
        """Index the runs of a table. Their `own_pages` must be at the first places of the pool."""
        tokens, columns = np.nonzero(table.starts[table.run_of] <= table.positions[:, None])
        pages = table.pages[table.run_of[tokens], columns]
        visible = np.minimum(table.positions[tokens] - pool.start[pages] + 1, pool.room[pages])
        runs_that_read = _runs_that_read(table, pool)
        levels = np.searchsorted(TIER_RATIO ** np.arange(8), runs_that_read[pages])
        if np.median(table.counts) == 1:  # the few runs with further tokens must not make all pages' readers many
            is_further = np.diff(table.run_of, prepend=-1) == 0
            levels = np.maximum(levels, is_further[tokens])
        results = np.full((len(table.run_of), key_heads, table.pages.shape[1]), -1)
        tiers, first_result, own_places = [], 0, np.arange(np.count_nonzero(runs_that_read == 1))
        for level in np.unique(levels):
            reads = np.flatnonzero(levels == level)
            places = np.unique(pool.place[pages[reads]]) if level else own_places
            page_of_read = np.searchsorted(places, pool.place[pages[reads]])
            rank = _rank_among_equals(page_of_read)
            readers = np.zeros((len(places), rank.max() + 1), np.int64)
            seen = np.ones_like(readers)  # padding sees one token, since a softmax of none is NaN
            readers[page_of_read, rank], seen[page_of_read, rank] = tokens[reads], visible[reads]
            heads = page_of_read[:, None] * key_heads + np.arange(key_heads)
            results[tokens[reads], :, columns[reads]] = first_result + heads * readers.shape[1] + rank[:, None]
            first_result += readers.size * key_heads
            tiers.append(Tier(torch.from_numpy(places) if level else None, *map(torch.from_numpy, (readers, seen))))
        return cls(tuple(tiers), torch.from_numpy(results))

    @property
    def tokens(self) -> int:
        return len(self.results)

    def prepare(self, like: Tensor, heads: int) -> AttendToCache:
        """Return the attention for every layer of this pass. `like` is one layer's cache."""
        key_heads, width, device = like.shape[2], like.shape[4], like.device
        group = heads // key_heads
        tiers = [_PreparedTier(tier, like) for tier in self.tiers]
        results = self.results[:, :, None] * group + torch.arange(group, device=device)[:, None]
        padding = torch.zeros_like(results, dtype=torch.float32).masked_fill_(results < 0, -torch.inf)
        index = results.clamp(min=0).flatten()
        offsets = torch.arange(0, len(index), results.shape[3], device=device)

        def attend(cache: Tensor, queries: Tensor) -> Tensor:
            grouped = queries.reshape(-1, group * width)
            with fastest_matmul(queries.flatten(1)):
                outputs, log_totals = zip(*(tier.attend(cache, grouped) for tier in tiers), strict=True)
            shares = _joined(log_totals).index_select(0, index).view_as(padding).add_(padding).softmax(dim=3)
            weights = shares.flatten().to(cache.dtype)
            merged = embedding_bag(index, _joined(outputs), offsets, mode="sum", per_sample_weights=weights)
            return merged.view(-1, heads, width)

        return attend


class _PreparedTier:
    def __init__(self, tier: Tier, like: Tensor) -> None:
        _, _, key_heads, page_tokens, _ = like.shape
        self._places, (self._pages, self._readers) = tier.places, tier.readers.shape
        heads = torch.arange(key_heads, device=like.device)
        self._queries = (tier.readers[:, None] * key_heads + heads[:, None]).flatten()
        is_hidden = torch.arange(page_tokens, device=like.device) >= tier.visible[:, None, :, None, None]
        self._mask = torch.zeros_like(is_hidden, dtype=torch.float32).masked_fill_(is_hidden, -torch.inf)

    def attend(self, cache: Tensor, grouped_queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return each result's output [results, width], and the logarithm of its softmax's denominator [results]."""
        _, _, key_heads, page_tokens, width = cache.shape
        pages = cache[:, : self._pages] if self._places is None else cache.index_select(1, self._places)
        keys, values = pages.flatten(1, 2)
        queries = grouped_queries.index_select(0, self._queries).view(len(keys), -1, width)
        scores = _products_in_fp32(queries, keys.transpose(1, 2))
        by_reader = scores.view(self._pages, key_heads, self._readers, -1, page_tokens)
        torch.add(self._mask, by_reader, alpha=width**-0.5, out=by_reader)
        weights = scores.softmax(dim=2)
        log_totals = scores.amax(dim=2).sub_(weights.amax(dim=2).log_())
        return torch.bmm(weights.to(values.dtype), values).view(-1, width), log_totals.flatten()


def own_pages(table: PageTable, pool: Pages) -> Integers:
    """Return the pages that one run alone reads."""
    return np.flatnonzero(_runs_that_read(table, pool) == 1)


def _runs_that_read(table: PageTable, pool: Pages) -> Integers:
    last_positions = table.positions[table.counts.cumsum() - 1]
    return np.bincount(table.pages[table.starts <= last_positions[:, None]], minlength=len(pool))


def _rank_among_equals(values: Integers) -> Integers:
    """Return for each value how many equal ones come before it."""
    order, ranks = np.argsort(values, kind="stable"), np.empty_like(values)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks


def _products_in_fp32(left: Tensor, right: Tensor) -> Tensor:
    """Multiply batches of matrices without rounding to 16 bits, where some models' scores would be whole nats off."""
    if left.dtype == torch.float32:
        return torch.bmm(left, right)
    if left.is_cuda and (left.dtype == torch.float16 or has_bf16(left.device)):
        return torch.bmm(left, right, out_dtype=torch.float32)
    if left.is_cuda or left.dtype == torch.float16:
        return torch.bmm(left.float(), right.float())
    # A CPU adds in fp32 and rounds last, so a second product gives what the first has rounded away.
    rounded = torch.bmm(left, right)
    return rounded.float().add_(torch.baddbmm(rounded, left, right, beta=-1))


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]
