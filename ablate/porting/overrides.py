"""Read one name=value, in the grammar that Hydra gives both verl and ablate."""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ablate.system.errors import AblateError


def parse_override(word: str) -> tuple[str, Any]:
    try:
        override = OverridesParser.create().parse_override(word)
    except HydraException as error:
        raise AblateError(f"Cannot read {word:.80}. Write a setting as name=value, and quote a text.") from error
    if override.is_sweep_override() or override.is_delete():
        raise AblateError(f"{word:.80} does not give one value, and a recipe needs one. Write a list as [a,b].")
    return override.key_or_group, override.value()
