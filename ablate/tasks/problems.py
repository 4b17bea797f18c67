"""A problem, and a fair sample of many."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from ablate.system.seeds import Key, permutation

# How a problem is asked and graded. `choice` has letters for its gold, and `countdown` its numbers and its target.
KINDS = ("math", "choice", "countdown")


@dataclass(frozen=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True)
class Problem:
    id: str
    question: str
    gold: str  # empty where the source has none
    reasoning: str = ""  # the data set's own working
    kind: str = "math"
    chat: tuple[Message, ...] = ()  # of a file whose prompts are chats: all messages. The last is the question
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a file's other columns, as JSON values
    subset: str | None = None  # of a benchmark that is pooled from several


def with_options(question: str, options: Sequence[str]) -> str:
    """A multiple-choice question with a lettered line for each option."""
    lines = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
    return "\n".join([question.rstrip(), *lines])


def kind_of(gold: str, question: str | None = None) -> str:
    """`choice` if the gold is letters in order, such as `B` or `A, C`, that label options in the question."""
    letters = re.sub(r"[\s,、()]", "", gold)
    if not re.fullmatch(r"A?B?C?D?E?F?G?H?I?J?K?", letters) or not letters:
        return "math"
    labels = set(re.findall(r"(?<![A-Za-z\\])([A-K])\s?[.):．、）：]", question or ""))
    return "choice" if question is None or (len(labels) > 1 and labels >= set(letters)) else "math"


def draw(problems: Sequence[Problem], size: int | None, *key: Key) -> list[Problem]:
    """A seeded sample, in the original order. A smaller sample is part of a larger one."""
    if size is None:
        return list(problems)
    return [problems[index] for index in sorted(permutation(len(problems), *key)[:size])]
