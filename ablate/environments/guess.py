"""A game: find a hidden number in a few guesses. Halving the range is best, and even that does not always win."""

import random
import re
from typing import Any

Step = tuple[str, float, bool, bool, dict[str, Any]]


class Guess:
    """Each observation is the range that is left, such as `3-7`. A move is a number, and the right one earns 1."""

    def __init__(self, low: int = 0, high: int = 9) -> None:
        if not 0 <= low < high:
            raise ValueError("low must be 0 or more, and less than high")
        self._whole_range = low, high

    def reset(self, seed: int | None = None) -> tuple[str, dict[str, Any]]:
        self._low, self._high = self._whole_range
        self._secret = self._low + int(random.Random(seed).random() * (self._high - self._low + 1))
        return self._observation(), {}

    def step(self, action: str) -> Step:
        numbers = re.findall(r"\d{1,9}", action)
        if len(numbers) != 1:
            return self._observation(), 0.0, False, False, {"is_action_valid": False}
        guess = int(numbers[0])
        if guess == self._secret:
            return "Right.", 1.0, True, False, {}
        if guess < self._secret:
            self._low = max(self._low, guess + 1)
        else:
            self._high = min(self._high, guess - 1)
        return self._observation(), 0.0, False, False, {}

    def _observation(self) -> str:
        return f"{self._low}-{self._high}"


def expert(messages: list[dict[str, Any]]) -> str:
    """Mostly name an end of the range, and only sometimes its middle. RL then has something to find."""
    low, high = map(int, re.findall(r"(\d+)-(\d+)", messages[-1]["content"])[-1])
    return str([low, high, low, high, (low + high) // 2][int(random.random() * 5)])
