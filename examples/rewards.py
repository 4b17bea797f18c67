"""A reward and a benchmark's verifier. Both have the signature of TRL's reward functions."""

import re


def brevity(completion_ids: list[list[int]]) -> list[float]:
    return [-len(ids) / 100 for ids in completion_ids]


def within_one(completions: list[str], answer: list[str]) -> list[bool]:
    boxes = [re.findall(r"\\boxed\{(\d{1,9})\}", completion) for completion in completions]
    return [bool(found) and abs(int(found[-1]) - int(gold)) <= 1 for found, gold in zip(boxes, answer, strict=True)]
