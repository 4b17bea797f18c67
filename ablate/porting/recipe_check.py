"""Compose an imported recipe, to check it."""

from omegaconf import MISSING

from ablate.config.private_hydra import Arguments, private_hydra
from ablate.config.recipes import overrides_of
from ablate.config.schema import Config
from ablate.porting.original import Settings
from ablate.sweep.compose import compose_command
from ablate.system.errors import AblateError


def check_recipe(recipe: Settings) -> Config:
    """Return a recipe's config. Raise what a command would, if a value is out of range or contradicts another."""
    known = {key: value for key, value in recipe.items() if value != MISSING}
    if "reward.functions" not in known:
        known.pop("reward.weights", None)
    arguments = Arguments()
    arguments.overrides = list(overrides_of(known))
    try:
        with private_hydra(arguments) as hydra:
            return compose_command(hydra, arguments).jobs()[0].config
    except AblateError as error:
        raise AblateError(f"The imported recipe cannot run. {error}") from error
