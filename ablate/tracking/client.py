"""How W&B's client is set up: whether it goes online, and where its temporary files lie."""

import netrc
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from ablate.system.errors import AblateError

Mode = Literal["online", "offline", "disabled"]


def choose_mode(asked: str) -> Mode:
    """Return the mode to log in. `auto` obeys a WANDB_MODE that turns syncing off, and is else online with a key."""
    wanted = os.environ.get("WANDB_MODE", asked) if asked == "auto" else asked
    if wanted == "disabled":
        return "disabled"
    # The client reads this once, at its first use. Without it even an offline run reports to W&B's servers.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if wanted not in ("offline", "dryrun") and _has_key():
        return "online"
    if asked == "online":
        raise AblateError(
            "wandb.mode=online needs a key, and WANDB_MODE unset. "
            "Run `wandb login` or set WANDB_API_KEY, or use wandb.mode=offline."
        )
    return "offline"


def _has_key() -> bool:
    """Look for an API key where the client does. `wandb.login` would ask the server, even when told not to."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        hosts = netrc.netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser()).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    import wandb

    settings = wandb.Settings()
    settings.update_from_system_settings()  # `wandb login --host` stores the server there
    server = urlsplit(os.environ.get("WANDB_BASE_URL") or settings.base_url).netloc
    return server in hosts or "api.wandb.ai" in hosts


@contextmanager
def temporary_files_in(folder: str) -> Iterator[None]:
    """Put the client's temporary files in `folder`. It removes them only at an orderly exit, which forks skip."""
    usual, variable = tempfile.tempdir, os.environ.get("TMPDIR")
    tempfile.tempdir = os.environ["TMPDIR"] = folder  # the variable is for the client's service
    try:
        yield
    finally:
        tempfile.tempdir = usual
        del os.environ["TMPDIR"]
        os.environ.update({} if variable is None else {"TMPDIR": variable})
