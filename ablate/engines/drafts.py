"""Speculative decoding by prompt lookup: guess that a row goes on as it did where its last tokens came before.

A pass then holds several tokens of one row. Each is still sampled from the model's own logits, with the draw of its own
position, and is kept only if all guesses before it were right. So guesses change the time, and no sample.
"""

from collections.abc import Sequence

import numpy as np

MOST_GUESSES = 7  # for one row in one pass
WORTH_A_ROW = 0.75  # the chance from which a guess pays even where it makes the pass longer


class Lookup:
    """The text of one row, with the earlier place that its end repeats."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._text: list[int] = []
        self._after_pair: dict[tuple[int, ...], int] = {}
        self._source = 0  # the index of the token that would come next, if `matched` is not 0
        self.matched = 0  # how many of the last tokens repeat those before the source
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        self._text.append(token)
        pair = tuple(self._text[-2:])
        if self.matched and self._text[self._source] == token:
            self._source, self.matched = self._source + 1, self.matched + 1
        elif pair in self._after_pair:
            self._source, self.matched = self._after_pair[pair], len(pair)
        else:
            self.matched = 0
        self._after_pair[pair] = len(self._text)

    def guess(self, count: int) -> list[int]:
        """Return the next tokens, if the text goes on repeating itself."""
        period = len(self._text) - self._source
        return [self._text[self._source + index % period] for index in range(count)]


def share_out(matched: Sequence[int], room: Sequence[int], free_rows: int, multiple: int, most_rows: int) -> list[int]:
    """Return how many tokens to guess for each row, given its `Lookup.matched` and the most that it has room for.

    Likely guesses are always made. The next likeliest fill the pass up to `free_rows`, or to the next `multiple`.
    """
    lengths, depths = np.array(matched)[:, None], np.arange(1, MOST_GUESSES + 1)
    chances = np.where(depths <= np.array(room)[:, None], (lengths / (lengths + depths)) ** 2, 0).ravel()
    rows = max(len(matched) + int((chances >= WORTH_A_ROW).sum()), free_rows)
    guesses = max(min(rows + -rows % multiple, most_rows) - len(matched), 0)
    chosen = np.argsort(-chances, kind="stable")[: min(guesses, np.count_nonzero(chances))]
    counts: list[int] = np.bincount(chosen // MOST_GUESSES, minlength=len(matched)).tolist()
    return counts
