"""What an objective's name means, so that one whose parts were changed never goes by that name alone."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from ablate.objectives.parts import PARTS, ObjectiveConfig, active_parts
from ablate.setting import UNSET
from ablate.system.files import json_sha256
from ablate.system.paths import CONF


def full_name(objective: str, identity: Mapping[str, Any]) -> str:
    """Return the objective's name with each changed part, such as "reinforce aggregation=constant"."""
    changed = changed_parts(objective, identity).items()
    return " ".join([objective, *(f"{key.removeprefix('objective.')}={setting_text(value)}" for key, value in changed)])


def changed_parts(objective: str, identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts in a cell's identity that differ from those of the built-in objective of that name, by key."""
    usual = _definitions().get(objective)
    if not usual or "objective.source" not in identity:
        return {}
    # An identity leaves out a part that has its neutral value.
    parts = usual | {name: part.neutral for name, part in PARTS.items() if part.neutral is not UNSET}
    parts |= {part: identity[f"objective.{part}"] for part in usual if f"objective.{part}" in identity}
    active = active_parts(ObjectiveConfig(**parts))
    return {f"objective.{part}": value for part, value in active.items() if value != usual[part]}


def usual_parts(objective: str) -> dict[str, Any]:
    """Return the parts of a built-in objective by their config keys, or nothing for any other name."""
    return {f"objective.{part}": value for part, value in _definitions().get(objective, {}).items()}


def learns_from(source: str | None, weight: str | None) -> str | None:
    """Return what an objective with these parts learns from. Stages of two recipes are matched by it."""
    if source != "rollouts":
        return source
    return "a teacher" if weight == "zero" else "rewards"


def setting_text(value: object) -> str:
    """Return a setting's value as one short line. A long value is cut, and ends in its hash."""
    text = "null" if value is None else str(value)
    text = text if text.isprintable() and text == " ".join(text.split()) else repr(text)
    return text if len(text) <= 28 else f"{text[:17]}...{json_sha256(value)[:8]}"


@cache
def _definitions() -> dict[str, dict[str, Any]]:
    files = {file.stem: yaml.safe_load(file.read_bytes()) for file in CONF.glob("objective/*.yaml")}

    def parts(name: str) -> dict[str, Any]:
        parents = [parent for parent in files[name].get("defaults", ()) if parent != "_self_"]
        inherited = parts(parents[0]) if parents else vars(ObjectiveConfig())
        return {part: files[name].get(part, value) for part, value in inherited.items() if part != "name"}

    return {name: parts(name) for name in files}
