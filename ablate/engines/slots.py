"""Which row holds which slot of the fast path's KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ablate.engines.interface import Request
from ablate.models.fused.decoding import Decoding

NO_SLOT = -1


@dataclass(eq=False)
class Row:
    """One completion, from its request to its end."""

    request: Request
    limit: int
    draws: Any
    slot: int = NO_SLOT
    cached: int = 0  # how many of its prompt's tokens an earlier call has left in that slot
    has_ended: bool = False
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def is_going(self) -> bool:
        return not self.has_ended and len(self.tokens) < self.limit


class Slots:
    """The rows that are being generated fill the first slots, and parked rows follow them.

    A parked row has finished and keeps its cache for the next call, or has inherited such a cache and awaits its turn.
    """

    def __init__(self, decoding: Decoding) -> None:
        self.decoding = decoding
        self.active: list[Row] = []
        self.parked: list[Row] = []

    @property
    def resumable(self) -> list[Row]:
        """The parked rows that have yet to begin."""
        return [row for row in self.parked if not row.tokens]

    def hand_over(self, heirs: Sequence[Row]) -> None:
        """Park these rows in place of those of the call before, whose slots they have taken."""
        (self.parked,) = self._arrange(sorted(heirs, key=lambda row: row.slot))

    def resume(self, rows: list[Row]) -> list[Row]:
        """Activate these parked rows, and return them in the order of their slots."""
        if rows:
            chosen = set(rows)
            _, rows, self.parked = self._arrange(self.active, rows, [row for row in self.parked if row not in chosen])
            self.active += rows
        return rows

    def start(self, rows: list[Row], capacity: int) -> list[Row]:
        """Activate new rows. Evict the parked rows that `capacity` slots cannot hold beside them, and return those."""
        room = capacity - len(self.active) - len(rows)
        self.parked, evicted = self.parked[:room], self.parked[room:]
        if rows:
            self.active, self.parked = self._arrange(self.active + rows, self.parked)
        return evicted

    def retire(self) -> int:
        """Park or drop the active rows that have finished, and return their number."""
        finished = [row for row in self.active if not row.is_going]
        if finished:
            slot_before = {row: row.slot for row in self.active}
            going = [row for row in self.active if row.is_going]
            kept = [row for row in finished if row.request.keeps_cache]
            self.active, self.parked = self._arrange(going, kept + self.parked)
            self.decoding.keep([slot_before[row] for row in self.active])
        return len(finished)

    def _arrange(self, *sections: list[Row]) -> list[list[Row]]:
        """Give the sections consecutive slots, and return each in its slots' order.

        Moving a row is a copy of its cache, so a row stays where it is if that is within its section.
        """
        arranged, sources, start = [], {}, 0
        for section in sections:
            span = range(start, start + len(section))
            staying = {row.slot: row for row in section if row.slot in span}
            moving = (row for row in section if row.slot not in span)
            arranged.append([staying.get(slot) or next(moving) for slot in span])
            start = span.stop
        for slot, row in enumerate(row for section in arranged for row in section):
            if row.slot not in (NO_SLOT, slot):
                sources[slot] = row.slot
            row.slot = slot
        self.decoding.cache.move(sources)
        return arranged
