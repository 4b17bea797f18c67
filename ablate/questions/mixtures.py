"""The settings in which two recipes differ, and the cell of each mixture of them.

Of a recipe with stages, the settings are those with which its main stages begin. All that comes before them is one
more setting, and so is all that changes after their beginning.
"""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

from ablate.analysis.reading.gradients import gradient_hash
from ablate.analysis.reading.names import learns_from, setting_text
from ablate.analysis.words import counted, listed
from ablate.cell.plan import Plan
from ablate.config.annealing import annealings
from ablate.config.keys import STAGE_KEYS
from ablate.config.schema import Config
from ablate.config.stages import staged, with_values
from ablate.objectives.parts import FUNCTIONS
from ablate.questions.mirrored import Mixture
from ablate.questions.recipes import Recipe
from ablate.questions.runner import Runner
from ablate.questions.stages import differences, earlier_and_main, lasting, main_lengths, with_stages
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.secrets import hidden

EARLIER, LATER, START = "earlier stages", "later changes", "starting weights"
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
    "teacher": ("teacher.", "objective.teacher_"),
    "sampler": ("data.sampler",),
    "data": ("data.",),
    "prompt": ("prompt.",),
    START: ("model.path", "model.revision", "model.name"),
}

Changes = dict[str, Any]  # by dotted keys


@dataclass(frozen=True)
class _Parts:
    """A recipe, taken apart into what can be mixed."""

    earlier: list[Changes]  # all that a stage may set, for each stage before the main ones
    restart: list[str]  # as the main stages begin
    main: Config  # of the first main stage
    later: list[tuple[int, Changes]]  # each after so many steps of the stage before
    words: dict[str, str]  # for EARLIER and LATER

    @classmethod
    def of(cls, recipe: Recipe, plan: Plan, counts_steps: bool) -> "_Parts":
        """With `counts_steps`, `main` has the steps of all main stages as `train.steps`."""
        (earlier, main), lengths = earlier_and_main(recipe.config), main_lengths(plan)
        length = {"train.steps": sum(lengths), "train.epochs": None} if counts_steps else {}
        changes = staged([with_values(stage, length) for stage in main]).then or []
        later = list(zip(lengths[:-1], changes, strict=True))
        return cls(
            earlier=[{key: attrgetter(key)(stage) for key in _KEYS_OF_A_STAGE} for stage in earlier],
            restart=main[0].restart,
            main=with_values(main[0], {"restart": [], **length}),
            later=later,
            words={EARLIER: _earlier_text(plan), LATER: _later_text(later)},
        )


_KEYS_OF_A_STAGE = sorted(key for key in STAGE_KEYS if not key.startswith(("train.rl.", "train.sft.")))


class Mixtures:
    """The cells between two recipes. Mixtures with the same gradient share one."""

    def __init__(self, first: Recipe, second: Recipe, runner: Runner) -> None:
        self.first, self.second, self._runner = first, second, runner
        self.plans = {recipe.name: runner.plan(recipe.job) for recipe in (first, second)}
        _check_same_kind(first, second)
        counts_steps = any(len(main_lengths(plan)) > 1 for plan in self.plans.values())
        self._parts = {own.name: _Parts.of(own, self.plans[own.name], counts_steps) for own in (first, second)}
        self.keys = _settings(*self._parts.values())  # of each setting
        # A mixture is the recipe with the earlier name, changed. So `why B A` finds the cells of `why A B`.
        self._named, self._other = sorted((first, second), key=lambda recipe: (recipe.config.variant, recipe.name))
        self._hash_with = cache(lambda changed: self._hash(self._changed(changed)))
        self._jobs = {self._hash(recipe.job): recipe.job for recipe in (self._other, self._named)}

    def cell_of(self, mixture: Mixture) -> str:
        return self._hash_with(self._changes_in(mixture))

    def change(self, setting: str) -> str:
        """Return a setting's two values, or the keys that it consists of."""
        if setting in _TOGETHER and setting != START:
            return ", ".join(key.partition(".")[2] for key in self.keys[setting])
        before, after = (self._value(setting, recipe) for recipe in (self.first, self.second))
        return f"{before} → {after}" if before != after else f"those of {self.first.name} → of {self.second.name}"

    def choice(self, setting: str, recipe: Recipe) -> str:
        """Return a setting as one recipe has it, such as "kl_coef=0.0" or "the prompt of mine"."""
        if setting in (EARLIER, LATER) and self._value(setting, recipe) == "none":
            return f"the lack of {setting}"
        if setting in (*_TOGETHER, EARLIER, LATER):
            return f"the {setting} of {recipe.name}"
        return f"{short_name(setting)}={self._value(setting, recipe)}"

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
        named, other = self._parts[self._named.name], self._parts[self._other.name]
        keys = [key for setting in settings - {EARLIER, LATER} for key in self.keys[setting]]
        main = with_values(named.main, {"recipe": None} | {key: attrgetter(key)(other.main) for key in keys})
        opening, ending = (other if setting in settings else named for setting in (EARLIER, LATER))
        stages = [with_values(main, {"restart": opening.restart})]
        for _, changes in ending.later:
            stages.append(with_values(stages[-1], {"restart": [], **changes}))
        if ending.later:
            stages = lasting(stages, [*(steps for steps, _ in ending.later), 0], main.train.steps or 0)
        try:
            return with_stages(self._named.job, [*(with_values(main, own) for own in opening.earlier), *stages])
        except AblateError as error:
            raise AblateError(
                f"{self._named.name} cannot be run with the {listed(sorted(settings))} of {self._other.name}, so let "
                f"the two recipes agree in that. {error}"
            ) from error

    def _hash(self, job: Job) -> str:
        return gradient_hash(self._runner.plan(job).identity)

    def _value(self, setting: str, recipe: Recipe) -> str:
        parts = self._parts[recipe.name]
        if setting in parts.words:
            return parts.words[setting]
        if setting == "anneal":
            ends = [f"{short_name(key)} to {annealing.to:g}" for key, annealing in annealings(parts.main).items()]
            return listed(ends) or "none"
        return setting_text(hidden(attrgetter("model.name" if setting == START else setting)(parts.main)))


def short_name(setting: str) -> str:
    return setting.removeprefix("objective.").removeprefix("train.")


def _check_same_kind(first: Recipe, second: Recipe) -> None:
    """Refuse stages that have no counterpart, as the RL of SFT followed by RL has none in SFT alone."""
    endings = [earlier_and_main(recipe.config)[1][0].objective for recipe in (first, second)]
    ours, theirs = (learns_from(objective.source, objective.weight) for objective in endings)
    if ours != theirs and (first.config.then or second.config.then):
        raise AblateError(
            f"{first.name} ends by learning from {ours} and {second.name} from {theirs}, so their stages cannot be "
            "matched. Let both end in the same way, or use `ablate compare`."
        )


def _settings(first: _Parts, second: _Parts) -> dict[str, list[str]]:
    """Return the keys of each setting in which two recipes differ."""
    groups: dict[str, list[str]] = {}
    for key in differences(first.main, second.main):
        if not key.startswith(_NO_SETTINGS):
            group = next((name for name, prefixes in _TOGETHER.items() if key.startswith(prefixes)), key)
            groups.setdefault(group, []).append(key)
    settings = {name if keys[1:] or name == START else keys[0]: keys for name, keys in groups.items()}
    if (first.earlier, first.restart) != (second.earlier, second.restart):
        settings = {EARLIER: ["then"], **settings}
    return settings | ({LATER: ["then"]} if first.later != second.later else {})


def _earlier_text(plan: Plan) -> str:
    stages = earlier_and_main(plan.config)[0]
    if len(stages) > 2:
        return counted(len(stages), "stage")
    return (
        listed([f"{counted(stage.train.steps or 0, 'step')} of {stage.objective.name}" for stage in stages]) or "none"
    )


def _later_text(later: list[tuple[int, Changes]]) -> str:
    """Return words such as "learning_rate after 15 steps"."""
    keys = dict.fromkeys(
        key for _, changes in later for key in changes if not key.startswith(("train.rl.", "train.sft."))
    )
    if not keys:
        return "none"
    if "objective.name" in keys:
        keys = {"objective": None} | {key: None for key in keys if not key.startswith("objective.")}
    when = f"after {counted(later[0][0], 'step')}" if len(later) == 1 else f"{len(later)} times"
    return f"{listed(list(map(short_name, keys)))} {when}"
