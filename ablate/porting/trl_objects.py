"""Read the settings of a `GRPOConfig` and a `LoraConfig` in a running script."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from ablate.porting.original import Original
from ablate.porting.sources import of_trl_fields
from ablate.system.errors import AblateError


def read_trl_objects(args: Any, peft_config: Any) -> Original:
    if not any(base.__name__ == "GRPOConfig" for base in type(args).__mro__):
        raise AblateError(f"ablate.from_trl takes a GRPOConfig, and was given a {type(args).__name__}.")
    if peft_config is not None and type(peft_config).__name__ != "LoraConfig":
        raise AblateError(f"ablate.from_trl takes a LoraConfig or None, and was given a {type(peft_config).__name__}.")
    return of_trl_fields(_plain(args), _plain(peft_config))


def _plain(value: Any) -> Any:
    """Return a config's value as YAML would hold it."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int | float | None):
        return value
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value) if field.init}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    return str(value).removeprefix("torch.")  # a path or a dtype
