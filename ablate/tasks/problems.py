"""The problem that every data set is converted to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from ablate.system.seeds import Key, permutation

# The kind decides how a problem is graded. The gold of `choice` is letters, and that of `countdown` is one solution.
KINDS = ("math", "choice", "countdown")
_OPTION_LABEL = re.compile(r"(?<![A-Za-z\\])([A-K])\s?[.):．、）：]")


@dataclass(frozen=True)
class Message:
    """One turn of a chat."""

    role: str
    content: str


@dataclass(frozen=True)
class Problem:
    """A question with its gold answer."""

    id: str
    question: str
    gold: str  # empty where the source has none
    reasoning: str = ""  # the data set's worked solution, which SFT trains on
    kind: str = "math"
    chat: tuple[Message, ...] = ()  # if the prompt is a chat, all its messages; the last is the question
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a file's other columns, as JSON values
    subset: str | None = None  # the part that it comes from, if its benchmark pools several
    other_golds: tuple[str, ...] = ()  # further answers that are accepted
    item: str = ""  # as a Python literal, what the scorer of a reasoning-gym task needs
    is_plain_text: bool = False  # its `chat` was made from a text and a system message, and is not the source's own
    later_messages: tuple[dict[str, Any], ...] = field(default=(), hash=False)  # of a chat that SFT trains on whole
    tools: tuple[dict[str, Any], ...] = field(default=(), hash=False)  # the JSON schemas of that chat's tools
    given_prompt: str | tuple[Message, ...] = field(default="", compare=False)  # a file's cell, for `prompt.verbatim`

    @property
    def is_conversational(self) -> bool:
        """Whether the source gave the prompt as messages."""
        return bool(self.chat) and not self.is_plain_text


def with_options(question: str, options: Sequence[str]) -> str:
    """Return the question followed by a lettered line for each option."""
    lines = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
    return "\n".join([question.rstrip(), *lines])


def kind_of(gold: str, question: str | None = None) -> str:
    """Return `choice` if the gold is letters such as `B` or `A, C` that label the question's options, else `math`."""
    letters = re.sub(r"[\s,、()]", "", gold)
    if not re.fullmatch(r"A?B?C?D?E?F?G?H?I?J?K?", letters) or not letters:
        return "math"
    labels = set(_OPTION_LABEL.findall(question or ""))
    return "choice" if question is None or (len(labels) > 1 and labels >= set(letters)) else "math"


def draw(problems: Sequence[Problem], size: int | None, *key: Key) -> list[Problem]:
    """Return a seeded sample in the original order. A smaller sample is a subset of a larger one."""
    return [problems[index] for index in sorted(permutation(len(problems), *key)[:size])]
