"""`python -m ablate dashboard [OUTPUT_DIR]`."""

import secrets
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ablate.store.folder import CellFolder, cell_folders
from ablate.store.sweep_folder import sweeps_with_tables
from ablate.system.errors import AblateError, first_line
from ablate.system.files import json_sha256, write_text
from ablate.system.progress import say, warn
from ablate.tracking.client import require_online
from ablate.tracking.server import Folder, Project, Server, content, ending_of, first_run_id

TIMEOUT_SECONDS = 60


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate dashboard", description="Save a W&B workspace view for each model.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder")
    parser.add_argument("--project", help="in place of the cells' wandb.project")
    parser.add_argument("--entity", help="in place of the cells' wandb.entity, or your default one")
    parser.add_argument("--dry-run", action="store_true", help="list the panels, and send nothing")
    options = parser.parse_args(arguments)
    path = options.folder.expanduser()
    folders = [folder for folder in cell_folders(path) if folder.provenance()]
    if not folders:
        raise AblateError(f"No cell of {path} has started, so W&B has nothing to show. Run the sweep first.")
    name, entity = _setting("project", folders, options), _setting("entity", folders, options)
    project, server, sweeps = Project("", entity or "", name or "ablate"), None, sweeps_with_tables(path)
    if not options.dry_run:
        require_online("A dashboard")
        project = (server := Server(TIMEOUT_SECONDS)).project(entity, name)
        runs: list[Folder] = [*cell_folders(path), *sweeps]
        for folder in runs:  # so that the view also shows the runs that are sent later
            first_run_id(folder)

    from ablate.analysis.study import Study
    from ablate.analysis.workspace import save, view

    study = Study.of(path)
    for model in study.models:
        workspace = view(study, model, sweeps, project)
        say(workspace.name)
        for section in workspace.sections:
            titles = [getattr(panel, "title", None) or getattr(panel, "table_name", "") for panel in section.panels]
            say(f"  {section.name}: {', '.join(titles)}")
        if server:
            key = json_sha256([_folder_id(path), model])[:11]
            try:
                say(f"  {save(workspace, key)}")
            except Exception as error:
                raise AblateError(
                    f"W&B did not save the view: {first_line(error)}. Check --project and --entity. The project exists "
                    "once a run is in it: `python -m ablate upload` sends them."
                ) from error
    if not server:
        return
    waiting = sum(not server.holds(folder, project, content(folder, ending_of(folder))) for folder in folders)
    if waiting:
        warn(f"{waiting} of {len(folders)} cells are not whole on the server. `python -m ablate upload` sends them.")


def _folder_id(path: Path) -> str:
    """Return what tells this output folder's views from another's, also after it has been moved."""
    if not (file := path / ".dashboard-id").exists():
        write_text(file, secrets.token_hex(8))
    return file.read_text()


def _setting(key: str, folders: Sequence[CellFolder], options: Namespace) -> str | None:
    given = getattr(options, key)
    values = {given} if given else {folder.config()["wandb"][key] for folder in folders}
    if len(values) > 1:
        raise AblateError(f"The cells differ in wandb.{key}: {', '.join(sorted(map(str, values)))}. Give --{key}.")
    return str(value) if (value := values.pop()) else None
