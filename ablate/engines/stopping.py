"""Stop rules, applied to tokens as they arrive. All engines ask here, so they end a completion at the same token."""

from collections.abc import Callable, Sequence

from ablate.tasks.stops import Stop

Decode = Callable[[Sequence[int]], str]
PART_OF_A_CHARACTER = "\ufffd"


class Stopper:
    """Tells whether a completion's newest token meets its stop rule. A stop string may span tokens, or end in one."""

    def __init__(self, decode: Decode | None) -> None:
        self._decode = decode
        self._pieces: dict[int, str] = {}

    def is_met(self, stop: Stop | None, tokens: Sequence[int]) -> bool:
        """Return whether the completion ends here. Its text is decoded only after a token that could end it."""
        if stop is None:
            return False
        assert self._decode, "an engine needs a decoder to apply a stop rule"
        token, wanted = tokens[-1], stop.last_characters
        if token not in self._pieces:
            self._pieces[token] = self._decode([token, token])  # twice, since a text's first space may be dropped
        if not wanted.isascii():
            wanted += PART_OF_A_CHARACTER
        if not any(character in self._pieces[token] for character in wanted):
            return False
        return stop.end(self._decode(tokens)) is not None
