"""What a field of the schema says about its setting.

A cell's identity, the checks of ranges, the report's settings and docs/keys.md all derive from that. So a new key needs
only its field, and the code that reads it.
"""

import math
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

Values = Mapping[str, Any]  # settings by their dotted keys

UNSET: Any = object()  # for a facet whose value may be None


class Affects(Enum):
    """What another value of a setting changes."""

    CELL = "cell"  # the value is part of the cell's identity
    CONTENT = "content"  # it counts through the model, problems, prompts, code or other settings that it leads to
    EVALUATION = "evaluation"  # the same trained cell is evaluated in another way
    ROUNDING = "rounding"  # speed and memory, and with them the order of floating-point operations
    NOTHING = "nothing"  # names, folders and logs


@dataclass(frozen=True)
class Condition:
    """When a setting has an effect. It is also asked of a stored identity, so a key may be missing from the values."""

    words: str  # they follow "Only", and need not repeat those of `within`
    test: Callable[[Values], object]
    within: "Condition | None" = None  # it must hold too

    def holds(self, values: Values) -> bool:
        return (self.within is None or self.within.holds(values)) and bool(self.test(values))


def where(key: str, *choices: str, within: Condition | None = None) -> Condition:
    """Return the condition that another key has one of these values."""
    words = " or ".join([f"with `{key}={choices[0]}`", *(f"`{choice}`" for choice in choices[1:])])
    return Condition(words, lambda values: values.get(key) in choices, within)


def without(key: str, within: Condition) -> Condition:
    """Return the condition that another key is null."""
    return Condition(f"{within.words}, without `{key}`", lambda values: not values.get(key), within)


@dataclass(frozen=True)
class Rule:
    """Which values a setting takes. null is never put to it."""

    expected: str  # a phrase that follows "Give" or "It takes"
    holds: Callable[[Any], object]
    advice: str = ""  # for the error, where "Give ..." is not enough

    @property
    def fix(self) -> str:
        return self.advice or f"Give {self.expected}"


POSITIVE = Rule("a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("a number that is 0 or more", lambda value: 0 <= value < math.inf)
SHARE = Rule("a share above 0, and 1 at most", lambda share: 0 < share <= 1)
FILE_NAME = Rule(
    "up to 80 letters, digits, '_', '.' and '-'",
    re.compile(r"\w[\w.-]{0,79}").fullmatch,
    advice="Use up to 80 letters, digits, '_', '.' and '-'",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Setting:
    """The meaning of one key."""

    description: str  # whole sentences, in Markdown
    affects: Affects
    choices: Mapping[Any, str] = field(default_factory=dict)  # all values that it takes, each with its meaning
    allowed: Rule | None = None
    active: Condition | None = None  # otherwise it is accepted, ignored, and left out of the identity
    # The value at which it stays out of the identity. A new key needs the one that gives the earlier behaviour, or the
    # hashes of stored cells move. It must never change, even if the default does.
    neutral: Any = UNSET
    hashed_as: Callable[[Any], Any] | None = None  # gives one form to values that mean the same
    without_rollouts: Any = UNSET  # the value that the training loop gets in SFT
    on_policy_at: Any = UNSET  # with any other value, some updates are not at the weights that sampled
    shapes_ratio: bool = False  # it leaves the gradient alone on policy, where the ratio is 1
    is_control: bool = False  # it asks whether a gain is real, so it is an axis of a study and not for tuning
    may_change: bool = True  # from one stage to the next, if it is among the keys of a stage: see `STAGE_KEYS`
    may_hold_secret: bool = False  # text that it takes from the environment is never stored
    is_mapping: bool = False  # users choose the keys under it

    def is_active(self, values: Values) -> bool:
        return self.active is None or self.active.holds(values)


def setting(default: Any, description: str, **facets: Any) -> Any:
    """Return a dataclass field that carries its `Setting`."""
    metadata = {Setting: Setting(description=description, is_mapping=isinstance(default, dict), **facets)}
    if isinstance(default, list | dict):
        return field(default_factory=partial(deepcopy, default), metadata=metadata)
    return field(default=default, metadata=metadata)


def settings_of(schema: Any, prefix: str = "") -> dict[str, Setting]:
    """Return the settings of a dataclass and of those in it, by their dotted keys and in their order."""
    found: dict[str, Setting] = {}
    for member in fields(schema):
        key = prefix + member.name
        if is_dataclass(member.type):
            found |= settings_of(member.type, f"{key}.")
        elif Setting in member.metadata:
            found[key] = member.metadata[Setting]
        else:
            raise TypeError(
                f"The field of {key} does not say what it means. Declare it as setting(default, description, "
                "affects=...): see ablate/setting.py."
            )
    return found
