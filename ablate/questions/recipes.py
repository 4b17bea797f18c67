"""A recipe is an objective's name, or a YAML file of settings. With a command's overrides it makes a job."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.analysis.reading.names import full_name, usual_parts
from ablate.config.keys import KEYS, flatten
from ablate.config.private_hydra import Arguments
from ablate.config.schema import Config
from ablate.internals.of_hydra import Hydra
from ablate.objectives.parts import ObjectiveConfig, active_parts
from ablate.sweep.compose import compose_command
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError

_FORM = "A recipe has lines such as `objective: dapo` and `train.updates_per_rollout: 4`."
# Recipes are tested on the same problems, with the same model and seeds, in one folder.
_SHARED = ("eval.", "model.path", "model.revision", "model.name", "seed", "output_dir", "sweep_name")


@dataclass(frozen=True)
class Recipe:
    """One way to train, with the job of its first seed."""

    name: str
    job: Job
    seeds: tuple[int, ...]  # that the command lists
    given_rate: float | None = None  # its learning rate, if the command or its file sets one

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"


def read_recipes(hydra: Hydra, given: Sequence[str], arguments: Arguments) -> list[Recipe]:
    """Compose each recipe. Where its file and the command set the same key, the file's value holds."""
    recipes = [_recipe(hydra, name_or_file, arguments) for name_or_file in given]
    names = [recipe.name for recipe in recipes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"Two recipes are called {twice[0]}. Drop one, or rename its file.")
    for other in recipes[1:]:
        if keys := [key for key in differences(recipes[0].config, other.config) if key.startswith(_SHARED)]:
            raise AblateError(
                f"{names[0]} and {other.name} differ in {keys[0]}, which all recipes must share. Set it in the command."
            )
    return recipes


def differences(first: Config, second: Config) -> list[str]:
    """Return the keys whose values differ. A mapping of the user's own, such as `objective.options`, is one key."""
    return [key for key in KEYS if attrgetter(key)(first) != attrgetter(key)(second)]


def _recipe(hydra: Hydra, given: str, arguments: Arguments) -> Recipe:
    is_file = given.lower().endswith((".yaml", ".yml"))
    own = list(_overrides_in(Path(given).expanduser())) if is_file else [f"objective={given}"]
    for key in map(_key, own):
        general = re.sub(r"^train\.(rl|sft)\.", "train.", key)
        if general != key and general in map(_key, arguments.overrides):
            raise AblateError(f"The command's {general} would replace the {key} of {given}. Write {general} there.")
    combined = copy(arguments)
    kept = [override for override in arguments.overrides if _key(override) not in map(_key, own)]
    combined.overrides = [*kept, *own]
    jobs = compose_command(hydra, combined).jobs()
    if swept := [key for job in jobs for key in differences(jobs[0].config, job.config) if key != "seed"]:
        raise AblateError(
            f"{swept[0]} has several values, and a question chooses its own cells. Give it one value, or write each "
            "into a recipe's YAML file."
        )
    sets_rate = any(_key(override).endswith(".learning_rate") for override in combined.overrides)
    return Recipe(
        name=_name(given, is_file, jobs[0].config),
        job=jobs[0],
        seeds=tuple(dict.fromkeys(job.config.seed for job in jobs)),
        given_rate=jobs[0].config.train.learning_rate if sets_rate else None,
    )


def _name(given: str, is_file: bool, config: Config) -> str:
    """Return a recipe's name. It is that of a built-in objective only if the recipe trains with just that."""
    name = full_name(config.objective.name, flatten(active_parts(config.objective), "objective."))
    if config.reward.control != "none" and config.objective.source == "rollouts":
        name += f" control={config.reward.control}"
    if not is_file:
        return name.replace(config.objective.name, given, 1)
    file = Path(given)
    return file.name if usual_parts(file.stem) and name != file.stem else file.stem


def _overrides_in(file: Path) -> Iterator[str]:
    """Yield a file's settings as overrides. It may also have the form of an objective's file, or of a sweep's."""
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
    for entry in settings.pop("defaults", []):
        for group, option in entry.items() if isinstance(entry, dict) else [("objective", entry)]:
            if option != "_self_":
                yield f"{group.removeprefix('override ').lstrip('/')}={option}"
    for key, value in flatten(settings).items():
        key = f"objective.{key}" if key.partition(".")[0] in asdict(ObjectiveConfig()) else key
        is_group = key in asdict(Config()) and key not in KEYS
        yield f"{key}={value}" if is_group else f"++{key}={_literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    return "null" if value is None else str(value)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
