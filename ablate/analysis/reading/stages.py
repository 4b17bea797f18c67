"""A stored cell's stages, and the settings by which a report tells them.

The first stage's settings have their own keys. A later stage lists under `then.N.` what it changes, apart from what
its objective's name implies. Settings that first take effect with it, as those of rollouts do after SFT, have their own
keys too, so that they stand beside those of a plain run.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from ablate.analysis.reading.names import changed_parts, learns_from, usual_parts
from ablate.config.keys import SETTINGS, flatten
from ablate.config.schema import labelled
from ablate.config.stages import may_change
from ablate.config.timeline import Stage, Timeline
from ablate.store.folder import Row
from ablate.store.identity import omitted_settings

# Two exceptions to listing a neutral setting wherever it has an effect. Both decide which rows are compared.
# A user's loss is compared with the row that has these neutral, although it replaces them.
_REPLACED_BY_OWN_LOSS = ("objective.surrogate_function", "objective.tokens", "objective.importance_cap")
# SFT serves as the reference for RL whatever RL has for these.
_NOT_LISTED_FOR_SFT = (
    "objective.surrogate_function",
    "objective.loss_function",
    "objective.dual_clip",
    "objective.kl_in",
)
# A label leaves out these keys of a stage that changes the one before them, since they usually follow from it.
_FOLLOWING = {
    "objective.source": ("train.learning_rate", "train.prompts_per_step", "train.schedule"),
    "data.name": ("data.size",),
    "reward.functions": ("reward.weights", "reward.conversational"),
    "teacher.path": ("teacher.revision",),
}


@dataclass(frozen=True, kw_only=True)
class CellStage:
    """One stage of a stored cell, or a series of equal restarts."""

    objective: str
    prefix: str  # of its keys, such as "then.0."
    first_step: int
    last_step: int
    settings: Mapping[str, Any]  # all that are in effect, without the prefix
    listed: Mapping[str, Any]  # its part of the cell's settings
    changes: frozenset[str]  # the keys of `listed` that a label names even where no other row differs in them

    @property
    def source(self) -> str | None:
        return self.settings.get("objective.source")

    @property
    def learns_from(self) -> str | None:
        return learns_from(self.source, self.settings.get("objective.weight"))

    @property
    def overridden(self) -> dict[str, Any]:
        """The listed parts of its objective that differ from what the objective's name means."""
        changed = changed_parts(self.objective, self.settings)
        own = {self.prefix + key: value for key, value in changed.items()}
        return {key: value for key, value in own.items() if key in self.listed or not self.prefix}

    def key_for(self, key: str) -> str:
        """Return the key under which the cell's settings have this stage's value."""
        return self.prefix + key if self.prefix + key in self.listed else key


def without_stage(key: str) -> str:
    """Return a key without its `then.N.`."""
    return re.sub(r"^then\.\d+\.", "", key)


def stage_with(key: str, stages: Sequence[CellStage]) -> CellStage:
    """Return the stage to which a key of the cell's settings belongs."""
    return next((stage for stage in stages[1:] if key in stage.listed or key.startswith(stage.prefix)), stages[0])


def read_stages(identity: Row, config: Row, objective: str, problems: str | None) -> tuple[CellStage, ...]:
    """Return the stages. `objective` serves where the config names none, and `problems` is the first stage's hash."""
    first, *later = Timeline.of(identity).stages
    configs = _stage_configs(config, objective, [stage.first_step for stage in (first, *later)])
    own = {key: value for key, value in identity.items() if not key.startswith("then.")}
    settings = _settings_in_effect(own, configs[0], problems)
    stages = [
        CellStage(
            objective=labelled(configs[0]["objective.name"], config.get("label")),
            prefix="",
            first_step=1,
            last_step=first.last_step,
            settings=settings,
            listed=settings,
            changes=frozenset(key for key in settings if key.startswith("anneal.")),
        )
    ]
    latest = dict(settings)  # the value that each key had when it was last in effect
    for number, stage in enumerate(later):
        before, own_config = configs[number : number + 2]
        has_same_data = _data_keys(own_config) == _data_keys(before)
        problems = stages[-1].settings.get("data.content") if has_same_data else stage.settings.get("data.content")
        lengths = {key: identity.get(f"then.{number}.{key}", latest.get(key)) for key in stage.spans}
        lengths = {key: steps for key, steps in lengths.items() if steps}
        settings = _settings_in_effect({**stage.settings, **lengths}, own_config, problems)
        name = own_config["objective.name"] if own_config["objective.name"] != before["objective.name"] else None
        following = _later_stage(stage, settings, name, stages, latest)
        if series := _as_series(stages[-1], following):
            stages[-1] = series
        else:
            stages.append(following)
        latest |= settings
    return tuple(stages)


def _stage_configs(config: Row, objective: str, first_steps: Sequence[int]) -> list[dict[str, Any]]:
    """Return the objective's name and the teacher's and the data's keys at these steps. A stage may change nothing."""
    own = {f"data.{key}": value for key, value in config.get("data", {}).items()}
    own["objective.name"] = config.get("objective", {}).get("name", objective)
    own["teacher.path"] = config.get("teacher", {}).get("path")
    own["train.steps"] = last_step = config.get("train", {}).get("steps") or 0
    later, found = list(config.get("then") or ()), []
    for step in first_steps:
        while later and last_step < step:
            own = own | later.pop(0)
            last_step += own["train.steps"]
        found.append(own)
    return found


def _data_keys(config: Row) -> dict[str, Any]:
    """Return the keys that chose the problems. The identity has the sampler, and a user's by its code."""
    keys = {key: value for key, value in flatten(config).items() if key.startswith("data.") and value != {}}
    return {key: value for key, value in keys.items() if not key.startswith("data.sampler")}


def _settings_in_effect(identity: Row, config: Row, problems: str | None) -> dict[str, Any]:
    """Return one stage's identity, with the neutral settings that it leaves out and the keys that chose its data."""
    omitted = omitted_settings(identity)
    if identity.get("objective.source") == "rollouts":
        omitted |= {key: SETTINGS[key].neutral for key in _REPLACED_BY_OWN_LOSS}
    else:
        omitted = {key: value for key, value in omitted.items() if key not in _NOT_LISTED_FOR_SFT}
    data = _data_keys(config) if "data.content" in identity else {}
    if "reward.conversational" in identity:  # a user's function sees the other columns too, so the hash covers them
        data |= {"data.columns": identity["data.content"], "data.content": problems}
    return omitted | dict(identity) | data | _teacher_name(identity, config)


def _teacher_name(identity: Row, config: Row) -> dict[str, str]:
    """Return the end of the teacher's path, or its cell's name, since the identity may have only a hash of it."""
    if "teacher.revision" not in identity or not config["teacher.path"]:
        return {}
    path = PurePath(config["teacher.path"])
    return {"teacher.path": path.parent.name if path.name in ("adapter", "model") else path.name}


def _later_stage(stage: Stage, settings: Row, name: str | None, earlier: Sequence[CellStage], latest: Row) -> CellStage:
    """Return a stage with what it changes. `name` is given if it chooses another objective."""
    before, prefix, source = earlier[-1], f"then.{len(earlier) - 1}.", settings["objective.source"]
    changed = {key: value for key, value in settings.items() if key not in latest or latest[key] != value}
    if source == before.source:
        changed |= dict.fromkeys(key for key in before.settings if key not in settings and _can_be_unset(key, settings))
    unnamed = {key for cause, keys in _FOLLOWING.items() if cause in changed for key in keys}
    if name:
        parts = {key for key in changed if key.startswith("objective.")}
        unnamed |= parts - set(modified := changed_parts(name, settings))
        changed = {key: value for key, value in changed.items() if key not in usual_parts(name)}
        changed |= {"objective.name": name, **modified}
    if stage.restart:
        changed["restart"] = list(stage.restart)

    is_new_source = all(source != other.source for other in earlier)
    new = {key for key in changed if is_new_source and key not in latest and key.startswith(("train.", "reward."))}
    named = {key for key in changed.keys() - new - unnamed if may_change(key)}
    listed = {key if key in new else prefix + key: value for key, value in changed.items()}
    return CellStage(
        objective=name or before.objective,
        prefix=prefix,
        first_step=stage.first_step,
        last_step=stage.last_step,
        settings=settings,
        listed={f"{prefix}after_step": stage.first_step - 1, **listed},
        changes=frozenset(prefix + key for key in ["after_step", *(named or changed.keys() - new)]),
    )


def _can_be_unset(key: str, settings: Row) -> bool:
    """Return whether it is a change of its own that a stage lacks this key, and not just that the key cannot act."""
    if key.startswith("anneal."):
        return key.endswith(".to")
    return key in SETTINGS and key != "train.steps" and SETTINGS[key].is_active(settings)


def _as_series(before: CellStage, stage: CellStage) -> CellStage | None:
    """Return both stages as one, if they only make the same restart and keep to one interval."""
    own, earlier = ({without_stage(key): value for key, value in part.listed.items()} for part in (stage, before))
    only_restart = set(own) == {"after_step", "restart"} and set(earlier) <= {*own, "repeat", "train.steps"}
    if not only_restart or own["restart"] != earlier.get("restart"):
        return None
    repeats, distance = earlier.get("repeat", 1), stage.first_step - before.first_step
    if distance != repeats * earlier.get("train.steps", distance):
        return None
    series = {f"{before.prefix}repeat": repeats + 1, f"{before.prefix}train.steps": distance // repeats}
    return replace(
        before, last_step=stage.last_step, listed={**before.listed, **series}, changes=before.changes.union(series)
    )
