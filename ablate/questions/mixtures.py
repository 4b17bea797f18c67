"""The settings in which two recipes differ, and the cell of each mixture of them."""

from functools import cache
from operator import attrgetter

from ablate.analysis.reading.variants import gradient_hash, setting_text
from ablate.analysis.words import listed
from ablate.objectives.parts import FUNCTIONS
from ablate.questions.mirrored import Mixture
from ablate.questions.recipes import Recipe, differences
from ablate.questions.runner import Runner
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.secrets import hidden

_NO_SETTINGS = (
    "objective.name",
    "label",
    "recipe",
    "train.rl.",
    "train.sft.",
)  # the last two only give defaults to other keys
# Keys that make no sense apart, and so count as one setting.
_TOGETHER = {
    "own functions": (*(f"objective.{key}" for key in FUNCTIONS), "objective.options", "objective.needs"),
    "own rewards": ("reward.functions", "reward.weights"),
    "data": ("data.",),
    "prompt": ("prompt.",),
}


class Mixtures:
    """The cells between two recipes. Mixtures with the same gradient share one."""

    def __init__(self, first: Recipe, second: Recipe, runner: Runner) -> None:
        self.first, self.second, self._runner = first, second, runner
        groups: dict[str, list[str]] = {}
        for key in differences(first.config, second.config):
            if not key.startswith(_NO_SETTINGS):
                group = next((name for name, prefixes in _TOGETHER.items() if key.startswith(prefixes)), key)
                groups.setdefault(group, []).append(key)
        self.keys = {name if keys[1:] else keys[0]: keys for name, keys in groups.items()}  # of each setting
        # A mixture is the recipe with the earlier name, changed. So `why B A` finds the cells of `why A B`.
        self._named, self._other = sorted((first, second), key=lambda recipe: (recipe.config.variant, recipe.name))
        self._hash_with = cache(lambda changed: self._hash(self._changed(changed)))
        self._jobs = {self._hash(recipe.job): recipe.job for recipe in (self._other, self._named)}

    def cell_of(self, mixture: Mixture) -> str:
        return self._hash_with(self._changes_in(mixture))

    def change(self, setting: str) -> str:
        """Return a setting's two values, or the keys that it consists of."""
        if setting in _TOGETHER:
            return ", ".join(key.partition(".")[2] for key in self.keys[setting])
        return f"{_value(setting, self.first)} → {_value(setting, self.second)}"

    def choice(self, setting: str, recipe: Recipe) -> str:
        """Return a setting as one recipe has it, such as "kl_coef=0.0" or "the prompt of mine"."""
        if setting in _TOGETHER:
            return f"the {setting} of {recipe.name}"
        return f"{short_name(setting)}={_value(setting, recipe)}"

    def job(self, mixture: Mixture, seed: int) -> Job:
        if (cell := self.cell_of(mixture)) not in self._jobs:
            changed = self._changes_in(mixture)
            for setting in self.keys:  # of the mixtures that share the cell, take the one with the fewest changes
                if self._hash_with(changed - {setting}) == cell:
                    changed -= {setting}
            self._jobs[cell] = self._changed(changed)
        return self._jobs[cell].with_values({"seed": seed})

    def _changes_in(self, mixture: Mixture) -> frozenset[str]:
        return mixture if self._named is self.first else frozenset(self.keys) - mixture

    def _changed(self, settings: frozenset[str]) -> Job:
        keys = [key for setting in settings for key in self.keys[setting]]
        try:
            return self._named.job.with_values({key: attrgetter(key)(self._other.config) for key in keys})
        except AblateError as error:
            raise AblateError(
                f"{self._named.name} cannot be run with the {listed(sorted(settings))} of {self._other.name}, so let "
                f"the two recipes agree in that. {error}"
            ) from error

    def _hash(self, job: Job) -> str:
        return gradient_hash(self._runner.plan(job).identity)


def short_name(setting: str) -> str:
    return setting.removeprefix("objective.").removeprefix("train.")


def _value(key: str, recipe: Recipe) -> str:
    return setting_text(hidden(attrgetter(key)(recipe.config)))
