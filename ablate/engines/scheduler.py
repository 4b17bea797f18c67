"""Which rows take part in the fast path's next pass, and which hold pages of its KV cache."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from ablate.engines.drafts import Lookup
from ablate.engines.interface import Request
from ablate.models.fused.pages import History, Pages, Run
from ablate.models.tokenizer import Tokens

MAX_ROWS = 512  # bounds the logits
SHORTEST_SHARED_PREFIX = 16  # fewer tokens are not worth a page of their own
EXPECTED_TOKENS = 256  # a row is expected to get so many, or twice as many as it has


@dataclass(eq=False, slots=True)
class Row:
    """One completion, from its request to its end."""

    request: Request
    limit: int
    draws: Sequence[float]
    history: History = field(default_factory=History)  # empty while it holds no pages
    lookup: Lookup | None = None
    guesses: Sequence[int] = ()  # of the tokens after its last, in the present pass
    has_ended: bool = False
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def is_going(self) -> bool:
        return not self.has_ended and len(self.tokens) < self.limit

    @property
    def expected_tokens(self) -> int:
        return min(self.limit, max(EXPECTED_TOKENS, 2 * len(self.tokens)))


class Scheduler:
    """Rows begin while the pages will probably last. If these run out, the youngest row waits and is computed again.

    A row that has finished and may be continued is parked: it keeps its pages until an active row needs them.
    """

    def __init__(self, pages: Pages, groups: Sequence[list[Row]], prefill_tokens: int) -> None:
        self._pages, self._prefill_tokens = pages, prefill_tokens
        self.prefix = _common_prefix([group[0].request.prompt for group in groups])
        self._prefix_history = History()
        # Rows that have inherited a cache come first, and then the shortest prompts.
        self._waiting = deque(sorted(groups, key=lambda rows: (not rows[0].history.pages, len(rows[0].request.prompt))))
        self.active: list[Row] = []
        self.parked: list[Row] = []

    @property
    def is_done(self) -> bool:
        return not (self.active or self._waiting)

    def pages_wanted(self) -> tuple[int, int]:
        """Return the fewest pages with which every row can finish, and the most that all rows can use at once."""
        pages, longest, most = self._pages, 0, len(self._pages) - self._pages.free
        for group in self._waiting:
            prompt, limit = len(group[0].request.prompt), group[0].limit
            longest = max(longest, prompt + limit)
            most += pages.needed_for(prompt - len(self.prefix)) + len(group) * pages.needed_for(limit)
        prefix = pages.needed_for(len(self.prefix))
        # A prefix and a group's prompt may each end within a page. An inherited history has a prefix of its own.
        least = pages.needed_for(longest) + 2 + (prefix if self._waiting[0][0].history.pages else 0)
        return min(least, most + prefix), most + prefix

    def decode(self) -> list[Run]:
        """Return the run of each active row: its last token, and its guesses."""
        while self._pages.free < sum(map(self._missing_for_the_pass, self.active)):
            if not self._evict_an_idle_row():
                youngest = self.active.pop()
                self._release(youngest)
                self._waiting.appendleft([youngest])
        return [self._pages.extend(row.history, (row.tokens[-1], *row.guesses)) for row in self.active]

    def admit(self) -> list[tuple[Run, int]]:
        """Activate as many waiting groups as fit. Return the runs to prefill, each with its number of rows."""
        if not self._waiting:
            return []
        prefills: list[tuple[Run, int]] = []
        held = {page for row in self.active for page in row.history.pages}.union(self._prefix_history.pages)
        claimed = len(held) + sum(map(self._growth, self.active))
        rows, tokens = sum(1 + len(row.guesses) for row in self.active), 0
        while self._waiting and tokens < self._prefill_tokens:
            group = self._waiting[0]
            claimed, rows = claimed + self._claim(group, held), rows + len(group)
            if self.active and (claimed > len(self._pages) or rows > MAX_ROWS):
                break
            runs = self._start(self._waiting.popleft())
            held.update(group[0].history.pages)
            tokens += sum(len(run.tokens) for run, _ in runs)
            prefills += runs
        return prefills

    def retire(self) -> int:
        """Park or release the active rows that have finished, and return their number."""
        finished = [row for row in self.active if not row.is_going]
        if finished:
            self.active = [row for row in self.active if row.is_going]
        for row in finished:
            row.lookup = None
            if row.request.keeps_cache:
                self.parked.append(row)
            else:
                self._release(row)
        if self.is_done:
            self._pages.release(self._prefix_history)
        return len(finished)

    def _missing_for_the_pass(self, row: Row) -> int:
        return self._pages.missing(row.history, row.history.length + 1 + len(row.guesses))

    def _growth(self, row: Row) -> int:
        """Return the further pages that a row with a history is expected to need."""
        return self._pages.missing(row.history, len(row.request.prompt) + row.expected_tokens)

    def _claim(self, group: list[Row], held: set[int]) -> int:
        """Return the pages that a waiting group is expected to need, beyond those that active rows hold."""
        row, needed_for = group[0], self._pages.needed_for
        if row.history.pages:
            return len(set(row.history.pages) - held) + self._growth(row)
        prefix = 0 if self._prefix_history.pages else needed_for(len(self.prefix))
        prompt = len(row.request.prompt) - len(self.prefix)
        if len(group) == 1:
            return prefix + needed_for(prompt + row.expected_tokens)
        return prefix + needed_for(prompt) + len(group) * needed_for(row.expected_tokens)

    def _start(self, group: list[Row]) -> list[tuple[Run, int]]:
        """Activate a group, whose rows share one copy of their prompt. Return the runs that it lacks."""
        runs, first = [], group[0]
        if not first.history.pages:
            if self._prefix_history.length < len(self.prefix):
                runs.append((self._extend(self._prefix_history, self.prefix), 0))
            first.history = self._pages.fork(self._prefix_history)
        history = first.history
        runs.append((self._extend(history, (*first.request.prompt, *first.tokens)[history.length :]), len(group)))
        for row in group:
            row.guesses = ()
        if len(group) > 1:
            for row in group:
                row.history = self._pages.fork(history)
            self._pages.release(history)
        self.active += group
        return runs

    def _extend(self, history: History, tokens: Tokens) -> Run:
        while self._pages.free < self._pages.missing(history, history.length + len(tokens)):
            has_evicted = self._evict_an_idle_row()
            assert has_evicted, "a group is admitted only if its prompt fits beside the active rows"
        return self._pages.extend(history, tokens)

    def _evict_an_idle_row(self) -> bool:
        """Take the pages of a parked row, or else of one that awaits its turn. Return whether there was any."""
        if self.parked:
            self._release(self.parked.pop())
            return True
        for group in reversed(self._waiting):
            if group[0].history.pages:
                self._release(group[0])
                return True
        return False

    def _release(self, row: Row) -> None:
        self._pages.release(row.history)
        row.history = History()


def _common_prefix(prompts: Sequence[Tokens]) -> Tokens:
    """Return what all prompts begin with, such as a system message and worked examples, but never a last token."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    prefix = tuple(tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, columns))
    return prefix if len(prompts) > 1 and len(prefix) >= SHORTEST_SHARED_PREFIX else ()
