"""`python -m ablate dashboard [OUTPUT_DIR]`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ablate.store.folder import CellFolder, cell_folders
from ablate.store.sweep_folder import sweeps_with_tables
from ablate.system.errors import AblateError, first_line
from ablate.system.progress import say, warn
from ablate.tracking.client import choose_mode
from ablate.tracking.runs import is_uploaded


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
    project, entity = _setting("project", folders, options), _setting("entity", folders, options)
    if not options.dry_run and choose_mode("auto") != "online":
        raise AblateError("A dashboard needs a key, and WANDB_MODE unset. Run `wandb login`, or set WANDB_API_KEY.")

    import wandb

    from ablate.analysis.study import Study
    from ablate.analysis.workspace import view

    study, sweeps = Study.of(path), sweeps_with_tables(path)
    views = [view(study, model, sweeps, entity or "", project or "ablate") for model in study.models]
    for each in views:
        say(each.name)
        for section in each.sections:
            titles = [getattr(panel, "title", None) or getattr(panel, "table_name", "") for panel in section.panels]
            say(f"  {section.name}: {', '.join(titles)}")
        if not options.dry_run:
            try:
                each.entity = entity or wandb.Api().default_entity or ""
                say(f"  {each.save().url}")
            except Exception as error:
                raise AblateError(
                    f"W&B did not save the view: {first_line(error)}. Check --project and --entity. The project exists "
                    "once a run is in it: `python -m ablate upload` sends them."
                ) from error
    if waiting := sum(not is_uploaded(folder) for folder in folders):
        warn(f"{waiting} of {len(folders)} cells are not whole on the server. `python -m ablate upload` sends them.")


def _setting(key: str, folders: Sequence[CellFolder], options: Namespace) -> str | None:
    given = getattr(options, key)
    values = {given} if given else {folder.config()["wandb"][key] for folder in folders}
    if len(values) > 1:
        raise AblateError(f"The cells differ in wandb.{key}: {', '.join(sorted(map(str, values)))}. Give --{key}.")
    return str(value) if (value := values.pop()) else None
