"""Attention for rows that go on from their cache with several tokens at once, as an episode's next turn does."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ablate.models.fused.attention import position_mask
from ablate.models.transfer import indices


class ResumedRows:
    """Rows in neighbouring slots that attend together. Each has its own new positions, and is padded to the most."""

    def __init__(self, rows: Sequence[range], first_slot: int, like: Tensor) -> None:
        width, self._length = max(map(len, rows)), max(row.stop for row in rows)
        slots: list[int] = []
        padded: list[int] = []  # for each padded query, its token. A row's last token stands in for its padding
        unpadded: list[int] = []  # for each token, its padded query
        for slot, row in enumerate(rows, first_slot):
            unpadded += range(len(padded), len(padded) + len(row))
            padded += [len(slots) + min(offset, len(row) - 1) for offset in range(width)]
            slots += [slot] * len(row)
        positions = [position for row in rows for position in row]
        self._slots, self._at, flat, self._unpadded = indices([slots, positions, padded, unpadded], like.device)
        self._padded, self._span = flat.view(-1, width), slice(first_slot, first_slot + len(rows))
        self._mask = position_mask(self._at[self._padded], self._length, like.dtype)
        self.tokens = len(positions)

    @classmethod
    def in_runs(cls, rows: Sequence[range], first_slot: int, spare: int, like: Tensor) -> list["ResumedRows"]:
        """Cut the rows into runs, so that padding at most doubles a run's pairs of query and key, plus `spare`."""
        runs = []
        start = width = length = pairs = 0
        for index, row in enumerate(rows):
            width, length, pairs = max(width, len(row)), max(length, row.stop), pairs + len(row) * row.stop
            if (index + 1 - start) * width * length > 2 * pairs + spare:
                runs.append(cls(rows[start:index], first_slot + start, like))
                start, width, length, pairs = index, len(row), row.stop, len(row) * row.stop
        if rows:
            runs.append(cls(rows[start:], first_slot + start, like))
        return runs

    def attend(self, cache: Tensor, queries: Tensor, kv: Tensor) -> Tensor:
        """Add the new keys and values to one layer's cache, and attend from queries [tokens, heads, width]."""
        cache[:, self._slots, :, self._at] = kv
        keys, values = cache[:, self._span, :, : self._length]
        # With a mask, CUDA's fused kernel takes no shared key heads. So each call has one query head for each of them.
        grouped = queries[self._padded].unflatten(2, (kv.shape[2], -1)).transpose(1, 2)
        outputs = [scaled_dot_product_attention(heads, keys, values, self._mask) for heads in grouped.unbind(3)]
        return (
            torch.stack([output.transpose(1, 2) for output in outputs], dim=3)
            .flatten(2, 3)
            .flatten(0, 1)[self._unpadded]
        )
