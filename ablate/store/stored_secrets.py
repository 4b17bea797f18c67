"""Cells of earlier releases may hold secrets. Those that can be recognised are hidden as their files are read."""

import shlex
from collections.abc import Mapping
from typing import Any

from ablate.config.keys import SETTINGS
from ablate.system.secrets import Secret, hidden, redacted

_OPTIONS = tuple(key for key, setting in SETTINGS.items() if setting.may_hold_secret)


def cleaned_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of provenance.json without secrets in its commands and its identity."""
    cleaned = dict(provenance)
    if "identity" in provenance:
        cleaned["identity"] = cleaned_settings(provenance["identity"], provenance)
    if "runs" in provenance:
        cleaned["runs"] = [
            run | {"command": redacted(shlex.split(run["command"]))} if run.get("command") else run
            for run in provenance["runs"]
        ]
    return cleaned


def cleaned_settings(settings: Mapping[str, Any], provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested or dotted settings without passwords, and without options that a command took from a variable."""
    commands = [run.get("command") or "" for run in provenance.get("runs", ())]
    words = [word for command in commands if "${oc.env:" in command for word in shlex.split(command)]
    keys = [word.partition("=")[0].lstrip("+") for word in words if "${oc.env:" in word]
    return dict(hidden(_marked(settings, "", tuple(f"{key}." for key in keys if key.startswith(_OPTIONS)))))


def _marked(value: Any, path: str, secret_paths: tuple[str, ...]) -> Any:
    if isinstance(value, Mapping):
        return {key: _marked(item, f"{path}{key}.", secret_paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, path, secret_paths) for item in value]
    return Secret(value) if isinstance(value, str) and path.startswith(secret_paths) else value
