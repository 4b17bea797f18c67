"""A ported run: its recipe, and the baseline against which `why` weighs its settings."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import MISSING

from ablate.config.foreign.trl import TRL
from ablate.config.keys import GROUPS, KEYS, SETTINGS
from ablate.porting import trl_rules, verl_rules
from ablate.porting.original import Original, Settings
from ablate.porting.prompt_limit import settle_prompt_limit
from ablate.system.errors import AblateError

# The baseline shares these with the recipe: what is learnt from, by which weights, for how long, and at what rate.
_SHARED = (
    *("model", "data", "prompt", "reward", "eval", "env"),
    *("train.steps", "train.epochs", "train.prompts_per_step", "train.group_size", "train.max_new_tokens"),
    *("train.optimizer", "train.learning_rate", "train.critic_learning_rate"),
)
_FILE_KEYS = ("path", "subset", "split", "question_column", "files")
_MODEL_KEYS = ("model", "model.path", "model.revision")
# What a user's own setting takes the place of.
_REPLACES = {
    "model": _MODEL_KEYS,
    "model.path": _MODEL_KEYS,
    "data": tuple(f"data.{key}" for key in _FILE_KEYS),
    "eval": tuple(f"eval.{key}" for key in (*_FILE_KEYS, "overlap")),
    "train.steps": ("train.epochs",),
    "train.epochs": ("train.steps",),
}
_NULL_IS_A_CHOICE = ("train.max_grad_norm", "model.lora.targets")


@dataclass(frozen=True)
class Port:
    """An original with its translation. A value of ??? is one that the original does not name."""

    original: Original
    recipe: Settings
    baseline: Settings


def port(original: Original, overrides: Mapping[str, Any], drop: Collection[str]) -> Port:
    """Translate a run. An override has one of the library's names, or else one of our keys.

    Raise if a setting cannot be carried over, unless `drop` names it or a mapping that holds it.
    """
    library = original.library
    own = {name: value for name, value in overrides.items() if library.row(name) is None and _is_own_key(name)}
    own |= {name: value for name, value in overrides.items() if name in GROUPS}  # a script's `model` is no setting
    original.update({name: value for name, value in overrides.items() if name not in own})

    rules = trl_rules if library is TRL else verl_rules
    translated = rules.translate(original)
    if "eval" in translated:  # neither library refuses test problems that it trains on, and we do not count them
        translated["eval.overlap"] = "drop"
    recipe = _with_own_settings(translated, own)
    settle_prompt_limit(original, _tidied(recipe), drop)
    _settle_refusals(original, [library.aliases.get(name, name) for name in drop])

    usual = rules.translate(rules.defaults(original))
    usual = {key: value for key, value in usual.items() if not _is_under(key, _SHARED)}
    shared = {key: value for key, value in recipe.items() if not key.startswith("objective.")}
    return Port(original, recipe=_tidied(recipe), baseline=_tidied(shared | usual))


def _is_own_key(name: str) -> bool:
    return name in KEYS or _is_under(name, [key for key, setting in SETTINGS.items() if setting.is_mapping])


def _is_under(name: str, prefixes: Collection[str]) -> bool:
    """Return whether a dotted name is one of the prefixes, or lies below one."""
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def _with_own_settings(settings: Settings, own: Settings) -> Settings:
    replaced = {key for given in own for key in _REPLACES.get(given, ())}
    kept = {key: value for key, value in settings.items() if key not in replaced}
    if "eval" in own:
        kept = {key: value for key, value in kept.items() if not key.startswith("eval.files.")}
    kept |= {section: "file" for section in ("data", "eval") if f"{section}.path" in own}
    if kept["reward.functions"] == MISSING and own.get("reward.correct"):
        kept["reward.functions"] = []
    return kept | own


def _settle_refusals(original: Original, drop: Collection[str]) -> None:
    if left := [name for name in original.refusals if not _is_under(name, drop)]:
        lines = [f"  {original.shown(name)}: {original.refusals[name]}." for name in left]
        raise AblateError(
            f"ablate cannot train what {original.library.name} would with these settings:\n" + "\n".join(lines) + "\n"
            f"Give each another value as name=value, or go without them: --drop {shlex.quote(','.join(left))}"
        )
    for dropped in drop:
        if not any(_is_under(name, [dropped]) for name in original.refusals):
            raise AblateError(
                f"{dropped} is not refused, so it cannot be dropped. To change it, give its value as {dropped}=VALUE."
            )


def _tidied(settings: Settings) -> Settings:
    """Return the settings in the order of the schema, with each group first, and without needless nulls."""

    def position(key: str) -> tuple[int, bool]:
        places = (index for index, known in enumerate(KEYS) if _is_under(known, [key]) or _is_under(key, [known]))
        return next(places), key in KEYS

    stated = [key for key, value in settings.items() if value is not None or key in _NULL_IS_A_CHOICE]
    return {key: settings[key] for key in sorted(stated, key=position)}
