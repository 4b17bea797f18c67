"""The settings that a config anneals, as in `anneal.objective.kl_coef.to`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ablate.config.keys import SETTINGS, flatten, unknown_key_message
from ablate.config.schema import Config
from ablate.config.stages import stages_of, with_values
from ablate.system.errors import AblateError

SCHEDULES = ("linear", "cosine")
_FORM = (
    "Write +anneal.KEY.to=VALUE, as in +anneal.objective.kl_coef.to=0. Beside `to` there are `steps` and `schedule`."
)


@dataclass(frozen=True)
class Annealing:
    """How one setting moves from its own value to another."""

    start: float
    to: float
    steps: int | None  # None is for as long as no stage changes it
    schedule: str


def annealings(config: Config) -> dict[str, Annealing]:
    """Return one stage's annealed settings by their keys, or raise if `anneal` is not well formed."""
    given: dict[str, dict[str, Any]] = {}
    for dotted, value in flatten(config.anneal).items():
        if value not in (None, {}):
            key, _, part = dotted.rpartition(".")
            if part not in ("to", "steps", "schedule"):
                raise AblateError(f"anneal.{dotted}={value} is not allowed. {_FORM}")
            given.setdefault(key, {})[part] = value
    return {key: _annealing(config, key, parts) for key, parts in given.items()}


def annealed(config: Config, values: Mapping[str, float]) -> Config:
    """Return the config with these values of its annealed settings. A count, such as of rounds, is rounded."""
    counts = [key for key in values if key in SETTINGS and isinstance(_value(config, key), int)]
    return with_values(config, {key: round(value) if key in counts else value for key, value in values.items()})


def annealed_metric(key: str) -> str:
    """Return the name under which an annealed setting is logged, such as annealed_kl_coef."""
    return f"annealed_{key.partition('.')[2].replace('.', '_')}"


def at_the_end_of_annealing(config: Config) -> Config:
    return annealed(config, {key: annealing.to for key, annealing in annealings(config).items()})


def extremes(config: Config) -> list[Config]:
    """Return each stage's config with its annealed settings at either end. Every step's lies between two of these."""
    stages = stages_of(config)
    return stages + [at_the_end_of_annealing(stage) for stage in stages if stage.anneal]


def _annealing(config: Config, key: str, parts: Mapping[str, Any]) -> Annealing:
    if key not in SETTINGS and not key.startswith("objective.options."):
        raise AblateError(f"anneal.{key} names no setting. {unknown_key_message(key)}")
    if not (key.startswith("objective.") or key == "train.temperature") or (key in SETTINGS and SETTINGS[key].choices):
        instead = " The learning rate has train.schedule." if key.endswith("learning_rate") else ""
        raise AblateError(f"{key} cannot be annealed. The objective's numbers and train.temperature can.{instead}")
    start, end, steps = _value(config, key), parts.get("to"), parts.get("steps")
    schedule = parts.get("schedule", SCHEDULES[0])
    if not _is_number(start):
        raise AblateError(f"{key} has no number from which it could be annealed. Set it to its first value.")
    if not _is_number(end):
        raise AblateError(f"anneal.{key}.to needs a number, which is the last value. {_FORM}")
    if steps is not None and (type(steps) is not int or steps < 2):
        raise AblateError(f"anneal.{key}.steps={steps} is not allowed. Give a whole number of 2 or more.")
    if schedule not in SCHEDULES:
        raise AblateError(f"anneal.{key}.schedule={schedule} is not allowed. Choose from: {', '.join(SCHEDULES)}.")
    return Annealing(start=start, to=float(parts["to"]), steps=steps, schedule=schedule)


def _value(config: Config, key: str) -> Any:
    return flatten({"objective": asdict(config.objective), "train": vars(config.train)}).get(key)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
