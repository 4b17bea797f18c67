"""From a config that Hydra has composed to the typed and checked one."""

import re
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf, flag_override

from ablate.config.checks import check
from ablate.config.keys import KEYS, SETTINGS, flatten, unknown_key_message
from ablate.config.schema import Config, ModelConfig
from ablate.config.secret_options import mark_secrets
from ablate.internals.of_hydra import fast_omegaconf, is_typed_by
from ablate.system import paths
from ablate.system.errors import AblateError

# Users choose the keys of these.
_OPEN_MAPPINGS = tuple(f"{key}." for key, setting in SETTINGS.items() if setting.is_mapping)


def load(composed: DictConfig) -> Config:
    """Resolve and check one cell's composed config."""
    with fast_omegaconf():
        return checked(resolved(typed(composed)))


def resolved(settings: DictConfig) -> Config:
    """Return what `typed` has returned with its references resolved, and with its secrets marked."""
    config = cast(Config, OmegaConf.to_object(settings))
    mark_secrets(config, cast(dict[str, Any], OmegaConf.to_container(settings)))
    return config


def typed(composed: DictConfig) -> DictConfig:
    """Return a composed config under the schema, without Hydra's own keys and not yet resolved."""
    own = deepcopy(composed)
    with flag_override(own, ["struct", "readonly"], False):
        own.pop("hydra", None)
    settings = cast(dict[str, Any], OmegaConf.to_container(own))
    for key in flatten(settings):  # Hydra lets `+key=value` past the schema
        if key not in KEYS and not key.startswith(_OPEN_MAPPINGS):
            raise AblateError(unknown_key_message(key))
    if is_typed_by(own, schema()):  # a primary config of the user's own may lack the schema
        return own
    return cast(DictConfig, OmegaConf.merge(schema(), settings))


def checked(config: Config) -> Config:
    config.model = _own_name_and_revision(config.model)
    check(config)
    return config


def _own_name_and_revision(model: ModelConfig) -> ModelConfig:
    """Drop the name and revision of the chosen model file if `model.path=` points at another model."""
    others = [preset for preset in model_files() if preset.get("path", model.path) != model.path]
    if any(preset.get("revision") == model.revision for preset in others):
        model = replace(model, revision=None)
    if not model.name or any(preset.get("name") == model.name for preset in others):
        last_part = Path(model.path).expanduser().resolve().name
        model = replace(model, name=re.sub(r"[^\w.-]+", "_", last_part).lstrip(".-")[:80])
    return model


@cache
def schema() -> DictConfig:
    """Return the schema as a config, which all callers share. Copy it before any change."""
    return cast(DictConfig, OmegaConf.structured(Config))


@cache
def model_files() -> list[dict[str, Any]]:
    """Return the settings in each file of conf/model/. Each command clears this cache as it starts."""
    files = [read_yaml(file) for file in (paths.CONF / "model").glob("*.yaml")]
    return [file.get("model", file) for file in files]


def read_yaml(file: Path) -> dict[str, Any]:
    """Return a file's settings, which all callers share."""
    try:
        return _parsed_yaml(file.read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise AblateError(f"{file} is not valid YAML in UTF-8. Correct it or move it away.\n{error}") from error


@cache
def _parsed_yaml(text: str) -> dict[str, Any]:
    return yaml.safe_load(text) or {}
