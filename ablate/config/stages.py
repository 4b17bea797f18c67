"""A config with stages, and the whole config of each. `Config.then` holds what each stage changes, by dotted keys."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

from ablate.config.keys import KEYS, SETTINGS, STAGE_KEYS, STAGE_SECTIONS
from ablate.config.schema import Config
from ablate.system.errors import AblateError
from ablate.system.secrets import hidden

_STAGE_MAY_CHANGE = (
    "A stage may change the objective, the data, the reward, and how training samples and optimises. "
    "Set this key for the whole run."
)


def stages_of(config: Config) -> list[Config]:
    """Return the config of each stage, none of which has stages of its own."""
    stages = [replace(config, then=None)]
    for changes in config.then or ():
        stages.append(with_values(stages[-1], {"restart": [], **changes}))
    return stages


def staged(stages: Sequence[Config]) -> Config:
    """Undo `stages_of`. Raises if a stage changes a setting that must hold for the whole run."""
    then = []
    for number, (before, stage) in enumerate(pairwise(stages), 2):
        before = replace(before, restart=[], then=stage.then)
        changes = {key: attrgetter(key)(stage) for key in KEYS if attrgetter(key)(stage) != attrgetter(key)(before)}
        for key in changes:
            if key not in STAGE_KEYS:
                raise AblateError(
                    f"{key} cannot change in a run, and stage {number} sets it to {hidden(changes[key])}. "
                    f"{_STAGE_MAY_CHANGE}"
                )
        then.append(changes)
    return replace(stages[0], then=then or None)


@contextmanager
def in_stage(number: int | None) -> Iterator[None]:
    """Let an error in the block say which stage it is about, if a number is given."""
    try:
        yield
    except AblateError as error:
        if number is None:
            raise
        raise AblateError(f"In stage {number}: {error}") from error


def may_change(key: str) -> bool:
    """Return whether a stage may set this key, this config group, or this key within a mapping."""
    mappings = [name for name in STAGE_KEYS if SETTINGS[name].is_mapping]
    is_in_mapping = any(key.startswith(f"{name}.") for name in mappings)
    return key in STAGE_KEYS or key in STAGE_SECTIONS or is_in_mapping


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy with these values. A dotted key may reach into a mapping, such as `objective.options`."""
    for key, value in values.items():
        config = _with_value(config, key.split("."), value)
    return config


def _with_value(holder: Any, path: Sequence[str], value: Any) -> Any:
    holder, (name, *rest) = copy(holder), path
    members = holder if isinstance(holder, dict) else vars(holder)
    members[name] = _with_value(members[name], rest, value) if rest else value
    return holder
