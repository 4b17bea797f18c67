"""What the table can say about another library's setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ablate.setting import Rule

COUNT = Rule("a whole number above 0", lambda value: type(value) is int and value > 0)
INTEGER = Rule("a whole number", lambda value: type(value) is int)
NUMBER = Rule("a number", lambda value: type(value) in (int, float) and math.isfinite(value))
FLAG = Rule("true or false", lambda value: type(value) is bool)
TEXT = Rule("a text", lambda value: type(value) is str)
TEXTS = Rule(
    "a text, or a list of texts",
    lambda value: type(value) is str or (type(value) is list and value and all(type(item) is str for item in value)),
)
ANYTHING = Rule("any value", lambda value: True)

ON_POLICY = "ablate samples from the policy itself, since anything else is off-policy"


def or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.expected}, or null", lambda value: value is None or rule.holds(value))


@dataclass(frozen=True)
class Copied:
    """A setting that means the same as one of our keys."""

    default: Any
    key: str
    allowed: Rule = NUMBER

    @property
    def hint(self) -> str:
        return f"Use {self.key}"


@dataclass(frozen=True)
class Chosen:
    """A setting whose values each stand for some of our settings. Any other value is refused."""

    default: Any
    choices: Mapping[Any, Mapping[str, Any]]
    hint: str
    allowed: Rule = TEXT


@dataclass(frozen=True)
class Converted:
    """A setting in other units, or one that depends on others. A rule in `ablate.porting` reads it."""

    default: Any
    allowed: Rule
    hint: str


@dataclass(frozen=True)
class Unsupported:
    """A setting that changes training and has no equivalent. It is refused, unless its value is harmless."""

    reason: str
    harmless: tuple[Any, ...] = (None,)  # the first is its default


@dataclass(frozen=True)
class Ignored:
    """A setting that leaves the updates alone but for rounding and random draws, or that needs a refused one to act."""

    hint: str = ""


SHUFFLING = Chosen(True, {True: {}, False: {"data.sampler": "in_order"}}, "Use data.sampler=shuffle or in_order", FLAG)

Row = Copied | Chosen | Converted | Unsupported | Ignored


@dataclass(frozen=True)
class Library:
    """A library's settings by their dotted names. A name with * is a pattern, and the first that matches holds."""

    name: str
    release: str  # whose source the rows follow
    trainer: str  # the one of its trainers whose settings these are
    rows: Mapping[str, Row]
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of some rows

    def row(self, name: str) -> Row | None:
        name = self.aliases.get(name, name)
        if name in self.rows:
            return self.rows[name]
        return next((row for pattern, row in self.rows.items() if "*" in pattern and fnmatchcase(name, pattern)), None)


def each_of(names: str, row: Row, under: str = "") -> dict[str, Row]:
    """Return the same row for several names, which are parted by spaces and may stand under one prefix."""
    return {under + name: row for name in names.split()}
