"""A recipe is an objective's name, or a YAML file of settings. With a command's overrides it makes a job."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ablate.analysis.reading.names import full_name, usual_parts
from ablate.config.keys import KEYS, flatten
from ablate.config.private_hydra import Arguments
from ablate.config.recipes import RecipeFile, is_among, key_of, override_for, read_recipe
from ablate.config.schema import Config
from ablate.internals.of_hydra import Hydra
from ablate.objectives.parts import active_parts
from ablate.sweep.compose import compose_command
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError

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
    recipe = read_recipe(Path(given).expanduser()) if is_file else RecipeFile([f"objective={given}"])
    combined = copy(arguments)
    # The file's first stage is part of the command, since it may set what belongs to that, such as its launcher.
    kept = [override for override in arguments.overrides if not is_among(override, recipe.first)]
    combined.overrides = [*kept, *recipe.first, *([override_for("recipe", given)] if is_file else [])]
    jobs = compose_command(hydra, combined).jobs()
    if swept := [key for job in jobs for key in differences(jobs[0].config, job.config) if key != "seed"]:
        raise AblateError(
            f"{swept[0]} has several values, and a question chooses its own cells. Give it one value, or write each "
            "into a recipe's YAML file."
        )
    sets_rate = any(key_of(override).endswith(".learning_rate") for override in combined.overrides)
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
