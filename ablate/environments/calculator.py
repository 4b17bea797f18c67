"""A game: add up numbers, with a calculator that adds two at a time. It works on any model, with or without tools."""

import random
import re
from typing import Any

from ablate.tasks.boxes import last_box

Step = tuple[str, float, bool, bool, dict[str, Any]]
_SUM = re.compile(r"\d+(?:\+\d+)+")
_CALL = re.compile(r"(\d{1,9}) *\+ *(\d{1,9})")  # the calculator evaluates nothing but this


class Calculator:
    r"""The question is a sum such as `7+8+5`. The move `7+8` gets `15`, and `\boxed{20}` ends the game."""

    def __init__(self, fewest_terms: int = 3, most_terms: int = 5, largest: int = 9) -> None:
        if not 2 <= fewest_terms <= most_terms or largest < 1:
            raise ValueError("fewest_terms must be from 2 to most_terms, and largest 1 or more")
        self._terms, self._largest = range(fewest_terms, most_terms + 1), largest

    def reset(self, seed: int | None = None) -> tuple[str, dict[str, Any]]:
        draws = random.Random(seed)  # only its `random` is the same in every version of Python
        terms = self._terms[int(draws.random() * len(self._terms))]
        numbers = [1 + int(draws.random() * self._largest) for _ in range(terms)]
        self._total = sum(numbers)
        return "+".join(map(str, numbers)), {}

    def step(self, action: str) -> Step:
        if (answer := last_box(action)) is not None:
            return "", float(answer.strip() == str(self._total)), True, False, {}
        if call := _CALL.search(action):
            return str(int(call[1]) + int(call[2])), 0.0, False, False, {}
        return "?", 0.0, False, False, {"is_action_valid": False}


def expert(messages: list[dict[str, Any]]) -> str:
    """Use the calculator for each addition, but often tire of it and estimate. RL then has something to find."""
    observations = [message["content"] for message in messages if message["role"] == "user"]
    asked = max(index for index, text in enumerate(observations) if _SUM.search(text))
    first, *others = map(int, _SUM.findall(observations[asked])[-1].split("+"))
    results = observations[asked + 1 :]
    total, left = int(results[-1]) if results else first, others[len(results) :]
    if left and random.random() < 0.6:
        return f"{total}+{left[0]}"
    estimate = round(total + sum(left), -1) if left else total
    return f"\\boxed{{{estimate}}}"
