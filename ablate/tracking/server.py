"""What W&B's server holds. The client ends a run normally even if the server has refused all of it, so we read back."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ablate.internals.of_wandb import is_missing_run
from ablate.store.folder import CellFolder, Row
from ablate.store.state import read_state
from ablate.store.sweep_folder import SweepFolder
from ablate.system.errors import AblateError, first_line
from ablate.system.files import json_sha256, write_json, write_text
from ablate.tracking.client import apart_from_other_runs, client_settings

Folder = CellFolder | SweepFolder
Ending = Literal["done", "failed", "preempted"]

SEAL = "ablate/sent"  # the key of a run's summary that says what was sent to it, and how many rows of history
VARIANT = "variant_hash"  # the key of a run's config that only the seeds of one variant share
FIRST_ID = "first_run_id"  # the key by which a saved view finds the run that has replaced another
SUPERSEDED = "superseded"  # the group and the job type of a run whose values are no longer those of its cell
_TIMINGS = ("seconds", "tokens_per_second")


@dataclass(frozen=True)
class Project:
    """A project on one server."""

    server: str
    entity: str
    name: str

    def __str__(self) -> str:
        return f"{self.server}/{self.entity}/{self.name}"


class Server:
    """A connection for reading. Each request gives up after `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        import wandb

        self._settings = client_settings()
        try:
            with apart_from_other_runs():
                self._api = wandb.Api(timeout=max(round(timeout), 1))
        except Exception as error:
            raise AblateError(
                f"W&B at {self._settings.base_url} does not answer, or refuses the key: {first_line(error)}. "
                "Nothing is lost: run the same command later."
            ) from error

    def project(self, entity: str | None, name: str | None) -> Project:
        """Fill in what is not given as the client does for a run. Its `default_entity` alone ignores WANDB_ENTITY."""
        entity = entity or self._settings.entity or self._api.default_entity
        return Project(self._settings.base_url, str(entity), name or self._settings.project or "ablate")

    def holds(self, folder: Folder, project: Project, content: str) -> bool:
        """Return whether the folder's run is there with this content, and with every row that was sent."""
        with suppress(AblateError):
            if run := self._run(folder, project):
                sealed, _, rows = str(run.summary_metrics.get(SEAL)).partition(" ")
                return sealed == content and run.history_line_count >= int(rows)
        return False

    def rows_held(self, folder: Folder, project: Project) -> int:
        """Return the rows of history that the folder's run has. Unlike its summary, this comes from no cache."""
        with suppress(AblateError):
            if run := self._run(folder, project):
                return int(run.history_line_count)
        return 0

    def resume_point(self, folder: Folder, project: Project) -> tuple[str, int]:
        """Return the id of the folder's run and its rows of history, or a new id if the project lacks that run.

        The server refuses a deleted run's id for ever, and the client would go on trying it.
        """
        if run := self._run(folder, project):
            return run.id, run.history_line_count
        return new_run_id(folder, project), 0

    def _run(self, folder: Folder, project: Project) -> Any:
        """Return the folder's run, or None if there is none. Raise if the server does not say."""
        import wandb

        if not (identifier := run_id(folder, project)):
            return None
        self._api.flush()
        try:
            return self._api.run(f"{project.entity}/{project.name}/{identifier}")
        except (wandb.Error, ValueError) as error:
            if is_missing_run(error):
                return None
            raise AblateError(f"W&B does not say what it holds: {first_line(error)}") from error


def content(folder: Folder, ending: Ending) -> str:
    """Return a hash of all that a run of this folder should hold."""
    if isinstance(folder, SweepFolder):
        return json_sha256(folder.summary()["tables"])[:16]
    steps = [values_hash(metrics) for metrics in folder.metrics()]
    return json_sha256([steps, folder.step_evaluations(), folder.result(), ending])[:16]


def values_hash(values: Row) -> str:
    """Return a hash of one step's values, but for its timings, which differ even if it is repeated exactly."""
    return json_sha256({name: value for name, value in values.items() if name not in _TIMINGS})[:8]


def ending_of(folder: Folder) -> Ending:
    """Return how the latest process left a folder that none works on now."""
    state = read_state(folder).state if isinstance(folder, CellFolder) else "done"
    return "failed" if state == "failed" else "preempted" if state in ("running", "interrupted") else "done"


def first_run_id(folder: Folder) -> str:
    """Return the id that the folder's run has until that one is deleted. It is random, and made at its first use."""
    if not (file := folder.path / "wandb" / "run-id").exists():
        write_text(file, secrets.token_hex(8))
    return file.read_text().strip()


def new_run_id(folder: Folder, project: Project) -> str:
    """Give the folder's run a new id in this project, and return it."""
    identifier = secrets.token_hex(8)
    write_json(folder.path / "wandb" / "new-ids.json", _ids(folder) | {str(project): identifier})
    return identifier


def run_id(folder: Folder, project: Project | None) -> str | None:
    """Return the id of the folder's run in this project, or None if it has none anywhere yet."""
    has_one = (folder.path / "wandb" / "run-id").exists()
    return _ids(folder).get(str(project)) or (first_run_id(folder) if has_one else None)


def _ids(folder: Folder) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder.path / "wandb" / "new-ids.json").read_bytes()))
    return {}
