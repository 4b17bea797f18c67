"""Composing the jobs of a sweep without doing any of Hydra's work twice.

Hydra is slow to compose a job. But most jobs differ from an earlier one only in a few plain values, such as the
seed. Those get that job's config with their own values, and with whatever refers to these resolved again.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.config.hydra_errors import reworded
from ablate.config.keys import KEYS, flatten
from ablate.config.loading import checked, resolved, typed
from ablate.config.recipes import RecipeFile, is_among, key_of, later_stages, read_recipe, stage_overrides
from ablate.config.schema import Config
from ablate.config.stages import in_stage, staged
from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.system.secrets import Secret

_KEYS = frozenset(KEYS) - {"sweep_name"}  # which null leaves to be filled in
# These read their arguments alone.
_PLAIN_RESOLVERS = {"family", "lora_or_full", "by_optimizer", "expanduser", "unless_set", "oc.env"}


@dataclass(frozen=True)
class Job:
    """One combination of a sweep's values."""

    config: Config
    hydra: DictConfig  # the part under that key. The job's number and overrides in it may be another job's
    command: str  # of the whole sweep
    compose: Callable[[], DictConfig]

    @cached_property
    def composed(self) -> DictConfig:
        """The job as Hydra itself composes it, for its callbacks."""
        return self.compose()

    def with_values(self, values: Mapping[str, Any]) -> "Job":
        """Return the job with these values by their dotted keys. Keys that referred to them keep their values."""

        def compose() -> DictConfig:
            composed = self.compose()
            for key, value in values.items():
                plain = json.loads(json.dumps(value))  # OmegaConf takes no subclass of str, such as a Secret
                OmegaConf.update(composed, key, plain, merge=False, force_add=True)
            return composed

        return replace(self, config=checked(_assigned(deepcopy(self.config), values)), compose=compose)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that `hydra.job.env_set` sets for it."""
        return {name: Secret(str(value)) for name, value in self.hydra.job.env_set.items()}

    @property
    def runs_on_slurm(self) -> bool:
        return "slurm" in self.hydra.launcher._target_.lower()

    @property
    def runs_elsewhere(self) -> bool:
        """Whether it runs on a cluster's nodes, of which this machine may know nothing."""
        return self.runs_on_slurm or bool(self.hydra.launcher.get("address"))


class Composer:
    """Composes jobs on top of `base`, which is the config of the whole command."""

    def __init__(self, loader: ConfigLoader, base: DictConfig, sweep_name: str | None, command: str) -> None:
        self._loader, self._base, self._sweep_name, self._command = loader, base, sweep_name, command
        self._parsed = cache(OverridesParser.create(loader).parse_override)
        self._templates: dict[tuple[str, ...], _Template] = {}
        self._read_recipe, self._warned_of = cache(read_recipe), set[str]()

    def job(self, number: int, overrides: Sequence[str]) -> Job:
        """Return the job with these overrides, with the settings and the stages of any recipe that they name."""
        return self.staged_job(number, stage_overrides(overrides, self._recipe(overrides)))

    def staged_job(self, number: int, stages: Sequence[Sequence[str]]) -> Job:
        """Return the job whose stages have these overrides."""
        jobs: dict[tuple[str, ...], Job] = {}
        for place, overrides in enumerate(map(tuple, stages), 1):
            with in_stage(place if len(stages) > 1 else None):
                try:
                    jobs[overrides] = jobs.get(overrides) or self.unchecked_job(number, overrides)
                except Exception as error:
                    raise reworded(error)  # noqa: B904  # it is the error itself, or has it as its cause
        configs = [replace(jobs[tuple(overrides)].config, then=None) for overrides in stages]
        return replace(jobs[tuple(stages[0])], config=checked(staged(configs)))

    def _recipe(self, overrides: Sequence[str]) -> RecipeFile:
        """Return the recipe that the overrides name. The command's own config may name one too, or have stages."""
        named = [self._parsed(override).value() for override in overrides if key_of(override) == "recipe"]
        path = named[-1] if named else self._base.get("recipe")
        recipe = self._read_recipe(Path(str(getattr(path, "text", path))).expanduser()) if path else RecipeFile()
        for key in recipe.left_open:
            if {key, f"{key}.path"}.isdisjoint(map(key_of, overrides)):
                raise AblateError(f"{path} leaves {key} open. Add {key}=… to the command, or write it in place of ???.")
        self._check_against_command(recipe, overrides)
        if not OmegaConf.is_list(self._base.get("then")):
            return recipe
        if recipe.later:
            raise AblateError(f"Both {path} and the command's config have stages under `then:`. Keep one of the two.")
        return replace(recipe, later=later_stages(OmegaConf.to_container(self._base.then), "the command's config"))

    def _check_against_command(self, recipe: RecipeFile, overrides: Sequence[str]) -> None:
        """Refuse a recipe's settings that only a whole command can have, and warn where one replaces the command's."""
        for override in recipe.first:
            key = key_of(override)
            if key.startswith(("hydra.sweeper", "hydra.launcher", "hydra/")) and not self._has(override):
                raise AblateError(f"A recipe is one way to train, so it cannot set {key}. Give that in the command.")
            for given in overrides:
                is_replaced = (
                    is_among(given, [override]) and self._parsed(given).value() != self._parsed(override).value()
                )
                if is_replaced and given not in self._warned_of:
                    self._warned_of.add(given)
                    warn(f"the recipe sets {key}, so the command's {key_of(given)} has no effect on it.")

    def _has(self, override: str) -> bool:
        """Return whether the whole command has this override of Hydra's, as a question's has its recipe's."""
        return override in cast(list[str], OmegaConf.to_container(self._base.hydra.overrides.hydra))

    def unchecked_job(self, number: int, overrides: Sequence[str]) -> Job:
        """Return a job of one stage. Jobs of one kind differ only in plain values, and share a template."""
        compose = partial(self._compose, number, overrides)
        values = self._plain_values(overrides)
        keys = [override.partition("=")[0] for override in overrides]
        kind = tuple(key if key in values else override for key, override in zip(keys, overrides, strict=True))
        template = self._templates.get(kind)
        config = template.with_values(values) if template else None
        if template is None or config is None:
            template = self._templates[kind] = _Template(compose(), values)
            config = deepcopy(template.config)
        return Job(config=config, hydra=template.hydra, command=self._command, compose=compose)

    def _compose(self, number: int, overrides: Sequence[str]) -> DictConfig:
        composed = self._loader.load_sweep_config(self._base, list(overrides))
        composed.hydra.job.id = composed.hydra.job.num = number
        composed.sweep_name = composed.sweep_name or self._sweep_name
        HydraConfig.instance().set_config(composed)  # for values that refer to ${hydra:...}
        return composed

    def _plain_values(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Return the overrides that set one of our keys to a number or a text, and that no other override touches."""
        parsed = {text: self._parsed(text) for text in overrides}
        keys = Counter(parsed[text].key_or_group for text in overrides)
        values = {}
        for text, override in parsed.items():
            key, value = override.key_or_group, override.value()
            if isinstance(value, dict):  # it may hold any key below its own
                return {}
            is_sole_assignment = key in _KEYS and keys[key] == 1 and text.startswith(f"{key}=")
            if is_sole_assignment and "${" not in text and not isinstance(value, list):
                values[key] = value
        return values


class _Template:
    """A job that Hydra has composed, from which others follow that differ only in the keys of `values`."""

    def __init__(self, composed: DictConfig, values: dict[str, Any]) -> None:
        self.hydra, self._typed, self._values = composed.hydra, typed(composed), dict(values)
        self.config: Any = resolved(self._typed)
        raw: Any = OmegaConf.to_container(self._typed)
        references = {key: value for key, value in flatten(raw).items() if "${" in repr(value)}
        self._references = list(references)
        # A reference can reach only a key that some text spells out, unless it goes through a resolver of the user's.
        self._texts = repr([value for key, value in flatten(raw).items() if key != "sweep_name"])
        self._has_own_resolver = bool(set(re.findall(r"\$\{\s*([\w.-]+)\s*:", self._texts)) - _PLAIN_RESOLVERS)
        is_simple = all(
            key in _KEYS and isinstance(value, str) and "hydra" not in value for key, value in references.items()
        )
        self._has_followers = is_simple and "${" not in repr(OmegaConf.to_container(self.hydra.job.env_set))

    def with_values(self, values: dict[str, Any]) -> Config | None:
        """Return the config with these values, or None if that takes Hydra, as it does to word an error."""
        if not self._has_followers:
            return None
        with suppress(OmegaConfBaseException):
            changed = [key for key, value in values.items() if repr(value) != repr(self._values[key])]
            for key in changed:
                OmegaConf.update(self._typed, key, values[key])
                self._values[key] = values[key]
            is_reached = self._has_own_resolver or any(key.rpartition(".")[2] in self._texts for key in changed)
            stale = changed + (self._references if is_reached else [])
            found = {key: OmegaConf.select(self._typed, key, throw_on_missing=True) for key in stale}
            if not any(map(OmegaConf.is_config, found.values())):
                return deepcopy(_assigned(self.config, found))
        return None


def _assigned(config: Config, values: Mapping[str, Any]) -> Config:
    for key, value in values.items():
        *sections, name = key.split(".")
        setattr(reduce(getattr, sections, config), name, value)
    return config
