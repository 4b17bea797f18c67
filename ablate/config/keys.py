"""Nested settings as dotted keys, the way a user types them."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from ablate.config.foreign.hints import foreign_hint
from ablate.config.schema import Config
from ablate.setting import UNSET, Affects, settings_of

SETTINGS = settings_of(Config)
KEYS = tuple(SETTINGS)
GROUPS = tuple(name for name in vars(Config()) if name not in KEYS)  # such as `model` and `train`
CONTROLS = tuple(key for key, setting in SETTINGS.items() if setting.is_control)
# A later stage may set the keys of these sections that define its training. All others hold for the whole run.
STAGE_SECTIONS = ("objective", "teacher", "data", "reward", "train", "anneal", "restart")
STAGE_KEYS = frozenset(
    key
    for key, setting in SETTINGS.items()
    if key.partition(".")[0] in STAGE_SECTIONS
    and setting.may_change
    and (setting.affects in (Affects.CELL, Affects.CONTENT) or key == "objective.name")
)


def values_of(config: Config) -> dict[str, Any]:
    """Return the value of each key. A mapping such as `objective.options` stays whole."""
    return {key: attrgetter(key)(config) for key in SETTINGS}


def neutral_values() -> dict[str, Any]:
    """Return the value at which each key stays out of a cell's identity, for the keys that have one."""
    return {key: setting.neutral for key, setting in SETTINGS.items() if setting.neutral is not UNSET}


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def unknown_key_message(key: str) -> str:
    """Return the message for a key that does not exist, with the likeliest one that does."""
    if foreign := foreign_hint(key, KEYS):
        return f"Unknown key {key}. {foreign} `python -m ablate import` converts a whole config."
    same_ending = [known for known in KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    longer = [known for known in KEYS if known.startswith(key)]
    close = (
        longer[:1]
        or difflib.get_close_matches(key, [*KEYS, *asdict(Config()), "sweep"], n=1, cutoff=0.8)
        or same_ending
    )
    hint = f"Did you mean {close[0]}? " if close else ""
    return f"Unknown key {key}. {hint}`python -m ablate --help` lists the keys."
