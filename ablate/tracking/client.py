"""How W&B's client is set up: whether it goes online, where to, and where its temporary files lie."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from ablate.internals.of_wandb import has_stored_key
from ablate.system.environment import variables
from ablate.system.errors import AblateError, first_line

Mode = Literal["online", "offline", "disabled"]

# `wandb agent` and `wandb launch` set these for one run of theirs. The client would then ignore our ids.
_OF_ANOTHER_RUN = ("SWEEP_ID", "SWEEP_PARAM_PATH", "RUN_ID", "RESUME", "LAUNCH", "SERVICE")


def client_settings() -> Any:
    """Return what the client would read: its settings files, which `wandb offline` writes, and its variables.

    Its own session is left alone, since that may be the session of a script that has called `ablate.run`.
    """
    _without_error_reports()
    import wandb

    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(silent=True, settings_system=str(folder / "settings"))
    try:
        settings.update_from_system_settings()
        settings.update_from_env_vars({name: value for name, value in os.environ.items() if value})
    except (ValueError, wandb.Error) as error:
        fault = " ".join(str(error).splitlines()[1:3]).partition(" [type=")[0] or first_line(error)
        raise AblateError(
            f"W&B refuses one of its settings ({fault}). Correct it, or set wandb.mode=disabled."
        ) from error
    return settings


def choose_mode(asked: str) -> Mode:
    """Return the mode to log in. `auto` is the client's own, except that without a key it is offline."""
    if asked == "disabled" or (asked == "auto" and os.environ.get("WANDB_MODE") == "disabled"):
        return "disabled"
    if asked == "offline":
        _without_error_reports()
        return "offline"
    settings = client_settings()
    wanted = settings.mode if asked == "auto" else asked
    if wanted == "disabled":
        return "disabled"
    if wanted not in ("offline", "dryrun") and _has_key(settings):
        return "online"
    if asked == "online":
        raise AblateError(
            "wandb.mode=online needs a key. Run `wandb login` or set WANDB_API_KEY, or use wandb.mode=offline."
        )
    return "offline"


def require_online(what: str) -> None:
    """Raise unless the client may reach its server. `what` starts the message."""
    if (mode := client_settings().mode) in ("offline", "dryrun", "disabled"):
        undo = "Unset WANDB_MODE" if os.environ.get("WANDB_MODE") else "Run `wandb online`"
        raise AblateError(f"{what} needs W&B's server, and its client is set to {mode}. {undo}.")
    if choose_mode("auto") != "online":
        raise AblateError(f"{what} needs a key. Run `wandb login`, or set WANDB_API_KEY.")


def _without_error_reports() -> None:
    """The client reads this once, at its first use. Without it even an offline run reports to W&B's servers."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def _has_key(settings: Any) -> bool:
    import wandb

    try:
        return bool(settings.api_key or settings.identity_token_file or has_stored_key(settings.base_url))
    except wandb.Error as error:
        raise AblateError(f"W&B refuses its stored key ({first_line(error)}). Run `wandb login --relogin`.") from error


@contextmanager
def apart_from_other_runs() -> Iterator[None]:
    with variables(dict.fromkeys(f"WANDB_{name}" for name in _OF_ANOTHER_RUN)):
        yield


@contextmanager
def without_command_line() -> Iterator[None]:
    """Keep the command's arguments from the client, which records them with any secret and has no setting for that."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = arguments


@contextmanager
def temporary_files_in(folder: str) -> Iterator[None]:
    """Put the client's temporary files in `folder`. It removes them only at an orderly exit, which forks skip."""
    usual, tempfile.tempdir = tempfile.tempdir, folder
    try:
        with variables({"TMPDIR": folder}):  # for the client's service
            yield
    finally:
        tempfile.tempdir = usual
