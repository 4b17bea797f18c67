"""Nested settings as dotted keys, the way a user types them."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ablate.config.schema import Config

# The form of a setting that becomes part of a file's name.
NAME = re.compile(r"\w[\w.-]{0,79}")
NAME_RULE = "Use up to 80 letters, digits, '_', '.' and '-'"


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


KEYS = tuple(flatten(asdict(Config())))


def unknown_key_message(key: str) -> str:
    """Return the message for a key that does not exist, with the likeliest one that does."""
    same_ending = [known for known in KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    longer = [known for known in KEYS if known.startswith(key)]
    close = (
        longer[:1]
        or difflib.get_close_matches(key, [*KEYS, *asdict(Config()), "sweep"], n=1, cutoff=0.8)
        or same_ending
    )
    hint = f"Did you mean {close[0]}? " if close else ""
    return f"Unknown key {key}. {hint}`python -m ablate --help` lists the keys."
