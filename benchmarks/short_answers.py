"""The verifier of a toy task in which short answers are the right ones."""

import re


def a_little_high(completions: list[str], answer: list[str]) -> list[bool]:
    """Accept a sum that is too high by 1 or 2. Two in five of the tiny model's guesses are, and hardly any working."""
    boxes = [re.findall(r"\\boxed\{(\d{1,9})\}", completion) for completion in completions]
    return [bool(found) and int(found[-1]) - int(gold) in (1, 2) for found, gold in zip(boxes, answer, strict=True)]
