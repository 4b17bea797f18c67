"""The private and undocumented names of W&B's client and of wandb-workspaces. Both are slow to import."""

from contextlib import suppress
from typing import Any


def has_stored_key(server: str) -> bool:
    """Return whether `wandb login` has stored a key. `wandb.login` would ask the server, even when told not to."""
    from wandb.sdk.lib import wbauth

    return bool(wbauth.read_netrc_auth(host=server))


def is_missing_run(error: Exception) -> bool:
    """Return whether the public API's error says that there is no such run."""
    from wandb.apis.public.runs import RunNotFoundError

    return isinstance(getattr(error, "exc", error), RunNotFoundError)


def replace_saved_view(workspace: Any, key: str) -> None:
    """Make `workspace.save` replace the view with this key. It would draw a new name, and so add a view each time."""
    from wandb_workspaces.workspaces._api import get_view_dict

    workspace._internal_name = f"nw-{key}-v"
    with suppress(ValueError):  # there is none yet
        workspace._internal_id = get_view_dict(workspace.entity, workspace.project, key)["id"]
