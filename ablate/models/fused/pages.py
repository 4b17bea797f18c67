"""Which pages of the KV cache hold which tokens. This is the host's bookkeeping, and touches no tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray

PAGE_TOKENS = 64

Integers = NDArray[np.int64]


@dataclass(eq=False, slots=True)
class History:
    """The cached tokens of one sequence. It may begin with pages that others read too, and writes only to its own."""

    pages: list[int] = field(default_factory=list)
    length: int = 0  # in tokens
    inherited_pages: int = 0
    inherited_tokens: int = 0


@dataclass(slots=True)
class Run:
    """Tokens that go through the model in one pass, and follow the first `start` tokens of a history."""

    history: History
    start: int
    tokens: Sequence[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.tokens)


class Pages:
    """A pool of pages. A page keeps its number while it is in use, but its place in memory may change."""

    def __init__(self) -> None:
        self.page_tokens, self.free = PAGE_TOKENS, 0
        self.touched = 0  # no page has been at this place or beyond
        self.place: Integers = np.zeros(0, np.int64)
        self.start: Integers = np.zeros(0, np.int64)  # the position of each page's first token
        self.room: Integers = np.zeros(0, np.int64)  # for tokens. The last page of a shared prefix ends with it
        self._at_place: Integers = np.zeros(0, np.int64)
        self._users: Integers = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.place)

    def grow(self, count: int) -> None:
        """Add free pages, so that there are `count`."""
        added = np.arange(len(self), count)
        self.free += len(added)
        self.place, self._at_place = np.append(self.place, added), np.append(self._at_place, added)
        self.start, self.room, self._users = (
            np.append(column, np.zeros_like(added)) for column in (self.start, self.room, self._users)
        )

    def needed_for(self, tokens: int) -> int:
        """Return the number of pages that so many tokens take."""
        return -(-tokens // self.page_tokens)

    def missing(self, history: History, length: int) -> int:
        """Return the number of pages that a history lacks to reach this length."""
        lacking = length - history.inherited_tokens - (len(history.pages) - history.inherited_pages) * self.page_tokens
        return self.needed_for(lacking) if lacking > 0 else 0

    def extend(self, history: History, tokens: Sequence[int]) -> Run:
        """Give a history room for more tokens, in the free pages at the lowest places, and return their run."""
        run = Run(history, history.length, tokens)
        history.length += len(tokens)
        if count := self.missing(history, history.length):
            places = np.flatnonzero(self._users[self._at_place] == 0)[:count].tolist()
            assert len(places) == count, "the caller must free enough pages first"
            for page in self._at_place[places].tolist():
                own_pages = len(history.pages) - history.inherited_pages
                self.start[page] = history.inherited_tokens + own_pages * self.page_tokens
                self.room[page], self._users[page] = self.page_tokens, 1
                history.pages.append(page)
            self.free, self.touched = self.free - count, max(self.touched, places[-1] + 1)
        return run

    def fork(self, parent: History) -> History:
        """Return a history that goes on from this one, without a copy. The parent must not be extended again."""
        if parent.pages:
            self._users[parent.pages] += 1
            self.room[parent.pages[-1]] = parent.length - self.start[parent.pages[-1]]
        return History(parent.pages.copy(), parent.length, len(parent.pages), parent.length)

    def release(self, history: History) -> None:
        """Free those of a history's pages that no other uses."""
        for page in history.pages:
            self._users[page] -= 1
            if not self._users[page]:
                self.free += 1

    def move_to_front(self, pages: Integers) -> tuple[Integers, Integers]:
        """Swap these pages into the first places. Return the places that change, and where their contents are now."""
        stays = np.zeros(len(self), bool)
        stays[self.place[pages]] = True
        front, back = np.flatnonzero(~stays[: len(pages)]), len(pages) + np.flatnonzero(stays[len(pages) :])
        targets, sources = np.append(front, back), np.append(back, front)
        self._at_place[targets] = self._at_place[sources]
        self.place[self._at_place[targets]] = targets
        return targets, sources


@dataclass(frozen=True)
class PageTable:
    """The pages of several runs, and the positions of their tokens."""

    pages: Integers  # [runs, most pages]. A run's last page is repeated as its padding
    starts: Integers  # the same shape: the position of each page's first token, and for padding one beyond all tokens
    counts: Integers  # [runs] of tokens
    run_of: Integers  # [tokens]
    positions: Integers  # [tokens]

    @classmethod
    def of(cls, runs: Sequence[Run], pool: Pages) -> "PageTable":
        lists = [run.history.pages for run in runs]
        sizes, flat = np.array([len(pages) for pages in lists]), np.fromiter(chain.from_iterable(lists), np.int64)
        columns = np.arange(sizes.max())
        pages = flat[(sizes.cumsum() - sizes)[:, None] + np.minimum(columns, sizes[:, None] - 1)]
        counts, first_positions = np.array([len(run.tokens) for run in runs]), np.array([run.start for run in runs])
        run_of = np.repeat(np.arange(len(runs)), counts)
        positions = np.arange(len(run_of)) + (first_positions - (counts.cumsum() - counts))[run_of]
        starts = np.where(columns < sizes[:, None], pool.start[pages], np.iinfo(np.int32).max)
        return cls(pages, starts, counts, run_of, positions)

    def destinations(self, pool: Pages) -> tuple[Integers, Integers]:
        """Return the place of each token's page, and the token's offset within it."""
        column = (self.starts[self.run_of] <= self.positions[:, None]).sum(axis=1) - 1
        return pool.place[self.pages[self.run_of, column]], self.positions - self.starts[self.run_of, column]
