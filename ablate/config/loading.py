"""Between Hydra and the typed config."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from ablate.config.checks import check
from ablate.config.keys import KEYS, SETTINGS, flatten, unknown_key_message
from ablate.config.schema import Config, ModelConfig
from ablate.config.secret_options import mark_secrets
from ablate.internals.of_hydra import basic_sweeper
from ablate.system import paths
from ablate.system.errors import AblateError

# Users choose the keys of these.
_OPEN_MAPPINGS = tuple(f"{key}." for key, setting in SETTINGS.items() if setting.is_mapping)


def register() -> None:
    """Offer Hydra the schema, our sweeper, sweeps/ as the group `sweep`, and the functions that conf/ uses."""
    OmegaConf.register_new_resolver("family", lambda source: "sft" if source == "solutions" else "rl", replace=True)
    OmegaConf.register_new_resolver(
        "lora_or_full", lambda kind, lora, full: full if kind == "full" else lora, replace=True
    )
    OmegaConf.register_new_resolver("expanduser", lambda path: str(Path(path).expanduser()), replace=True)
    OmegaConf.register_new_resolver("unless_set", lambda usual, *others: None if any(others) else usual, replace=True)
    OmegaConf.register_new_resolver("gpus_in", gpus_in, replace=True)
    store = ConfigStore.instance()
    # Hydra copies the whole store for each look at a group, 85 times for --help. It only reads it, and loading copies.
    vars(store)["__deepcopy__"] = lambda _: store
    store.store(name="schema", node=Config)
    Plugins.instance()  # its first scan stores Hydra's own sweeper, which would replace ours
    sweeper = basic_sweeper.BasicSweeperConf(_target_="hydra_plugins.ablate_sweeper.BasicSweeper")
    store.store(group="hydra/sweeper", name="basic", node=sweeper, provider="ablate")
    for file in sorted(paths.SWEEPS.glob("*.yaml")):
        store.store(group="sweep", name=file.stem, node=_read(file), package="_global_")


def gpus_in(gres: str | None) -> int:
    """Return the GPUs that Slurm's generic resources ask for, as in "gpu:a100:2,scratch:10"."""
    asked = [each.removeprefix("gres/").split(":") for each in (gres or "").split(",")]
    return sum(int(parts[-1]) if parts[-1].isdecimal() else 1 for parts in asked if parts[0] == "gpu")


def load(composed: DictConfig) -> Config:
    """Resolve and check one cell's composed config."""
    return checked(resolved(typed(composed)))


def resolved(settings: DictConfig) -> Config:
    """Return what `typed` has returned with its references resolved, and with its secrets marked."""
    config = cast(Config, OmegaConf.to_object(settings))
    mark_secrets(config, cast(dict[str, Any], OmegaConf.to_container(settings)))
    return config


def typed(composed: DictConfig) -> DictConfig:
    """Return a composed config under the schema, without Hydra's own keys and not yet resolved."""
    settings = cast(dict[str, Any], OmegaConf.to_container(composed))
    settings.pop("hydra", None)
    for key in flatten(settings):  # Hydra lets `+key=value` past the schema
        if key not in KEYS and not key.startswith(_OPEN_MAPPINGS):
            raise AblateError(unknown_key_message(key))
    return cast(DictConfig, OmegaConf.merge(_schema(), settings))


def checked(config: Config) -> Config:
    config.model = _own_name_and_revision(config.model)
    check(config)
    return config


def _own_name_and_revision(model: ModelConfig) -> ModelConfig:
    """Drop the name and revision of the chosen model file if `model.path=` points at another model."""
    others = [preset for preset in _model_files() if preset.get("path", model.path) != model.path]
    if any(preset.get("revision") == model.revision for preset in others):
        model = replace(model, revision=None)
    if not model.name or any(preset.get("name") == model.name for preset in others):
        last_part = Path(model.path).expanduser().resolve().name
        model = replace(model, name=re.sub(r"[^\w.-]+", "_", last_part).lstrip(".-")[:80])
    return model


@cache
def _schema() -> DictConfig:
    return cast(DictConfig, OmegaConf.structured(Config))


@cache
def _model_files() -> list[dict[str, Any]]:
    files = [_read(file) for file in (paths.CONF / "model").glob("*.yaml")]
    return [file.get("model", file) for file in files]


def _read(file: Path) -> dict[str, Any]:
    try:
        return yaml.safe_load(file.read_text(encoding="utf-8")) or {}
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise AblateError(f"{file} is not valid YAML in UTF-8. Correct it or move it away.\n{error}") from error
