"""A recipe is an objective's name, or a YAML file of settings. With a command's overrides it makes a job."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

from ablate.analysis.reading.names import full_name, usual_parts
from ablate.config.keys import flatten
from ablate.config.private_hydra import Arguments
from ablate.config.recipes import RecipeFile, is_among, key_of, override_for, read_recipe
from ablate.config.schema import Config, staged_name
from ablate.config.stages import stages_of
from ablate.internals.of_hydra import Hydra
from ablate.objectives.parts import active_parts
from ablate.questions.stages import differences, main_rate
from ablate.sweep.compose import compose_command
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError

# Recipes are tested on the same problems, with the same seeds, in one folder.
_SHARED = ("eval.", "seed", "output_dir", "sweep_name")


@dataclass(frozen=True)
class Recipe:
    """One way to train, with the job of its first seed."""

    name: str
    job: Job
    seeds: tuple[int, ...]  # that the command lists
    given_rate: float | None = None  # its `rate`, if the command or its file sets any learning rate

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def rate(self) -> float:
        """The learning rate that `compare` tunes."""
        return main_rate(self.config)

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


def is_file_name(given: str) -> bool:
    return given.lower().endswith((".yaml", ".yml"))


def _recipe(hydra: Hydra, given: str, arguments: Arguments) -> Recipe:
    is_file = is_file_name(given)
    if is_file and any(key_of(override) == "recipe" for override in arguments.overrides):
        raise AblateError(f"{given} is a recipe, so it cannot take another. Drop recipe=, or list that file beside it.")
    recipe = read_recipe(Path(given).expanduser()) if is_file else RecipeFile([f"objective={given}"])
    combined = copy(arguments)
    # The file's first stage is part of the command, since it may set what belongs to that, such as its launcher.
    kept = [override for override in arguments.overrides if not is_among(override, recipe.first)]
    combined.overrides = [*kept, *recipe.first, *([override_for("recipe", given)] if is_file else [])]
    command = compose_command(hydra, combined)
    if not is_file and command.config.get("recipe"):
        recipe = _recipe_for_any_objective(command.config.recipe, given)
    jobs = command.jobs()
    if swept := [key for job in jobs for key in differences(jobs[0].config, job.config) if key != "seed"]:
        raise AblateError(
            f"{swept[0]} has several values, and a question chooses its own cells. Give it one value, or write each "
            "into a recipe's YAML file."
        )
    config = jobs[0].config
    overrides = [*combined.overrides, *recipe.first, *(override for stage in recipe.later for override in stage)]
    sets_rate = any(key_of(override).endswith(".learning_rate") for override in overrides)
    return Recipe(
        name=_name(given, is_file, config),
        job=jobs[0],
        seeds=tuple(dict.fromkeys(job.config.seed for job in jobs)),
        given_rate=main_rate(config) if sets_rate else None,
    )


def _recipe_for_any_objective(file: str, objective: str) -> RecipeFile:
    """Read the one recipe that a command gives to all its objectives."""
    recipe = read_recipe(Path(file).expanduser())
    if "objective" in map(key_of, recipe.first):
        raise AblateError(
            f"{file} chooses its own objective, so it cannot be trained with {objective}. To set the two against each "
            f"other, list both as recipes, as in objective={objective},{file}."
        )
    return recipe


def _name(given: str, is_file: bool, config: Config) -> str:
    """Return a recipe's name. It is that of a built-in objective only if the recipe trains with just that."""
    stages, objectives = stages_of(config), staged_name(config.objective.name, config.then)
    if objectives == config.objective.name and (config.then or config.anneal):
        objectives += "_staged" if config.then else "_annealed"
    changes: list[str] = []
    for objective in (stage.objective for stage in stages):
        spelled = full_name(objective.name, flatten(active_parts(objective), "objective."))
        changes += filter(None, [spelled.removeprefix(objective.name).strip()])
    controls = [stage.reward.control for stage in stages if stage.objective.source == "rollouts"]
    changes += [f"control={control}" for control in controls if control != "none"]
    name = " ".join([objectives, *dict.fromkeys(changes)])
    if not is_file:
        return name.replace(config.objective.name, given, 1)
    file = Path(given)
    return file.name if usual_parts(file.stem) and name != file.stem else file.stem
