"""Mark the text that a user's options take from the environment, so that it is never stored."""

import re
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from ablate.config.keys import SETTINGS, flatten
from ablate.config.schema import Config
from ablate.system.errors import AblateError
from ablate.system.secrets import Secret

SMALLEST_KEY = 10**9  # a smaller number is taken for a setting
_REFERENCE = re.compile(r"\$\{\s*(?P<name>[^${}:\s]*)\s*(?P<colon>:?)")


def mark_secrets(config: Config, raw: Mapping[str, Any]) -> None:
    """Turn that text into `Secret`s, in place. `raw` holds the same settings with their references unresolved."""
    settings = flatten(raw)
    for key, setting in SETTINGS.items():
        if setting.may_hold_secret:
            *path, name = key.split(".")
            holder, raw_holder = reduce(getattr, path, config), reduce(getitem, path, raw)
            setattr(holder, name, _marked(getattr(holder, name), raw_holder[name], settings))
    for section in ("data", "eval"):
        options = _marked(getattr(config, section).options, raw[section]["options"], settings)
        for key, value in flatten(options, f"{section}.options.").items():
            if any(isinstance(item, Secret) for item in (value if isinstance(value, list) else [value])):
                raise AblateError(
                    f"{key} takes text from the environment, which is never stored, but each answer is stored with "
                    "its task's options. Give the value itself."
                )


def _marked(value: Any, raw: Any, settings: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _marked(item, raw[key] if isinstance(raw, dict) else raw, settings) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, raw, settings) for item in value]
    if isinstance(value, int) and abs(value) >= SMALLEST_KEY and _may_read_environment(raw, settings):
        raise AblateError(
            "An option takes a number of over 9 digits from the environment. It may be a key, and only text can be "
            "hidden. Drop oc.decode, and let your function convert the text."
        )
    return Secret(value) if isinstance(value, str) and _may_read_environment(raw, settings) else value


def _may_read_environment(raw: Any, settings: Mapping[str, Any]) -> bool:
    """Return whether a raw value calls a resolver, itself or through the keys that it refers to."""
    for reference in _REFERENCE.finditer(repr(raw)):
        name = reference["name"]
        if reference["colon"] or name not in settings or _may_read_environment(settings[name], settings):
            return True
    return False
