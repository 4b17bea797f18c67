"""A recipe is a YAML file of settings, with later stages under `then:`. Each stage is read as a list of overrides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.config.keys import KEYS, flatten
from ablate.config.schema import Config
from ablate.objectives.parts import ObjectiveConfig
from ablate.system.errors import AblateError

MOST_STAGES = 1000
_FORM = "A recipe has lines such as `objective: dapo` and `train.updates_per_rollout: 4`."
_STAGE_FORM = "Under `then:`, each stage begins with a dash, as in `- objective: grpo`."
_LENGTHS = {"train.steps", "train.epochs"}  # either replaces the other
# The command's keys that are meant for every objective and every source of problems, as in a sweep.
_LASTING = ("objective.", "anneal.objective.", "data.size", "data.seed", "data.validation", "data.sampler")


@dataclass(frozen=True)
class RecipeFile:
    """What a recipe sets, as overrides."""

    first: Sequence[str] = ()
    later: Sequence[Sequence[str]] = ()  # what each entry under `then:` sets
    left_open: Sequence[str] = ()  # the keys and groups whose value is ???, which the command must give


def read_recipe(file: Path) -> RecipeFile:
    """Read a recipe. It may also have the form of an objective's file, or of a sweep's."""
    if not file.is_file():
        raise AblateError(f"There is no recipe {file}. Check the path.")
    try:
        settings = OmegaConf.to_container(OmegaConf.create(file.read_text(encoding="utf-8")))
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException, AssertionError) as error:
        raise AblateError(f"{file} is not valid YAML in UTF-8. {_FORM}\n{str(error)[:400]}") from error
    except RecursionError:
        raise AblateError(f"{file} is nested too deeply. {_FORM}") from None
    if not isinstance(settings, dict) or not settings or not isinstance(settings.get("defaults", []), list):
        raise AblateError(f"{file} holds no settings. {_FORM}")
    later = later_stages(settings.pop("then", None), str(file))
    if settings.pop("recipe", None):
        raise AblateError(f"{file} names another recipe. Write that one's settings into it.")
    left_open = [str(key) for key, value in settings.items() if value == MISSING]
    given = {key: value for key, value in settings.items() if key not in left_open}
    return RecipeFile(first=list(overrides_of(given)), later=later, left_open=left_open)


def later_stages(entries: Any, source: str) -> list[list[str]]:
    """Return the overrides of each entry of a `then:` list. `source` says where it stands."""
    if not isinstance(entries, list | None) or not all(isinstance(entry, dict) for entry in entries or ()):
        raise AblateError(f"`then` in {source} is not a list of stages. {_STAGE_FORM}")
    if any({"then", "recipe", "defaults"} & set(entry) for entry in entries or ()):
        raise AblateError(f"A stage in {source} holds stages or files of its own. List all stages under one `then:`.")
    return [list(overrides_of(entry)) for entry in entries or ()]


def stage_overrides(command: Sequence[str], recipe: RecipeFile) -> list[list[str]]:
    """Return all overrides of each stage. The command's may address a later stage, as in `+then.0.train.steps=9`.

    Where the command and the recipe set the same key, the recipe's value holds.
    """
    general = [override for override in command if not key_of(override).startswith("then.")]
    general = [override for override in general if not is_among(override, recipe.first)]
    _check_family_keys(general, recipe.first)
    stages = [[*general, *recipe.first]]
    lasting = [override for override in general if key_of(override).startswith(_LASTING)]
    for changes in _with_addressed(recipe.later, command):
        times = _repeats(changes)
        changes = [override for override in changes if key_of(override) != "repeat"]
        inherited = [override for override in stages[-1] if key_of(override) != "restart"]
        stages += [changed(inherited, changes, lasting)] * min(times, MOST_STAGES)
        if len(stages) > MOST_STAGES:
            raise AblateError(f"The recipe has over {MOST_STAGES} stages, which is the limit. Make them longer.")
    return stages


def changed(earlier: Sequence[str], changes: Sequence[str], lasting: Sequence[str] = ()) -> list[str]:
    """Return overrides with later ones on top. Choosing a group, such as `objective`, drops its earlier keys too.

    Those that are `lasting` stay.
    """
    keys = set(map(key_of, changes))

    def is_replaced(override: str) -> bool:
        key = key_of(override)
        is_below = _group_of(key) in keys or any(key.startswith(f"{other}.") for other in keys)
        is_chosen_anew = is_below and not (override in lasting and _group_of(key) in keys)
        return is_among(override, changes) or is_chosen_anew

    kept = [override for override in earlier if not is_replaced(override)]
    _check_family_keys(kept, changes)
    return [*kept, *changes]


def override_for(key: str, value: Any) -> str:
    """Return the override that gives a key exactly this value."""
    return f"++{key}={_literal(value)}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _group_of(key: str) -> str | None:
    """Return the section that a key belongs to, also where it anneals one of that section's."""
    section, dot, _ = key.removeprefix("anneal.").partition(".")
    return section if dot else None


def is_among(override: str, others: Sequence[str]) -> bool:
    """Return whether another override sets the same thing."""
    key, keys = key_of(override), set(map(key_of, others))
    return key in keys or (key in _LENGTHS and bool(keys & _LENGTHS))


def _with_addressed(later: Sequence[Sequence[str]], command: Sequence[str]) -> list[list[str]]:
    """Return each later stage's own overrides, with those on top that the command addresses to it."""
    addressed: dict[int, list[str]] = {}
    for override in command:
        if key_of(override).startswith("then."):
            found = re.fullmatch(r"\+*then\.(\d+)\.([^=]+)=(.*)", override, re.DOTALL)
            if not found:
                raise AblateError(f"{key_of(override)} names no stage's key. Write it as in +then.0.train.steps=9.")
            addressed.setdefault(int(found[1]), []).append(
                f"{'' if _is_group(found[2]) else '++'}{found[2]}={found[3]}"
            )
    stages = [list(stage) for stage in later]
    for number, overrides in sorted(addressed.items()):
        if number > len(stages):
            raise AblateError(f"There is no then.{len(stages)} before then.{number}. The stages there count from 0.")
        own = stages[number] if number < len(stages) else []
        stages[number : number + 1] = [
            [*(override for override in own if not is_among(override, overrides)), *overrides]
        ]
    return stages


def _repeats(changes: Sequence[str]) -> int:
    text = next((override.partition("=")[2] for override in changes if key_of(override) == "repeat"), "1")
    if not text.isdecimal() or not int(text):
        raise AblateError(f"A stage has `repeat: {text}`. Give the number of times that it is taken, such as 3.")
    return int(text)


def _check_family_keys(earlier: Sequence[str], own: Sequence[str]) -> None:
    """Refuse a default for RL or SFT, such as `train.rl.learning_rate`, that an earlier value would leave unused."""
    for key in map(key_of, own):
        general = re.sub(r"^train\.(rl|sft)\.", "train.", key)
        if general != key and general in map(key_of, earlier):
            raise AblateError(f"{general} is set already, and would replace {key}. Write {general} in its place.")


def overrides_of(settings: dict[Any, Any]) -> Iterator[str]:
    """Yield the settings of a recipe's stage as overrides."""
    for entry in settings.get("defaults", []):
        for group, option in entry.items() if isinstance(entry, dict) else [("objective", entry)]:
            if option != "_self_":
                yield f"{group.removeprefix('override ').lstrip('/')}={option}"
    seen: set[str] = set()
    entries = [flatten({key: value}) for key, value in settings.items() if key != "defaults"]
    for key, value in (item for entry in entries for item in entry.items()):
        key = f"objective.{key}" if key.partition(".")[0] in vars(ObjectiveConfig()) else key
        if key in seen:
            raise AblateError(f"A recipe sets {key} twice in one stage. Keep one of the two.")
        seen.add(key)
        if key == "restart" and isinstance(value, str):
            value = [value]
        yield f"{key}={value}" if _is_group(key) else override_for(key, value)


def _is_group(key: str) -> bool:
    return key in vars(Config()) and key not in KEYS


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value)
