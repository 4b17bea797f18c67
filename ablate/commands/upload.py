"""`python -m ablate upload [OUTPUT_DIR]`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ablate.config.schema import WandbConfig
from ablate.store.folder import CellFolder, cell_folders
from ablate.store.state import OPEN, read_state
from ablate.store.sweep_folder import SweepFolder, sweeps_with_tables
from ablate.system.claims import BusyError
from ablate.system.errors import AblateError
from ablate.system.progress import say
from ablate.tracking.client import choose_mode
from ablate.tracking.runs import Folder, is_uploaded
from ablate.tracking.uploader import Uploader


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate upload", description="Send cells and sweeps' tables to W&B.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    parser.add_argument("--project", help="in place of each cell's wandb.project")
    parser.add_argument("--entity", help="in place of each cell's wandb.entity")
    parser.add_argument("--timeout", type=float, default=90, help="seconds to wait for each cell")
    options = parser.parse_args(arguments)
    folders = cell_folders(options.folder.expanduser())
    for folder in folders:
        folder.check_format()
    if choose_mode("auto") != "online":
        raise AblateError("Uploading needs a key, and WANDB_MODE unset. Run `wandb login`, or set WANDB_API_KEY.")
    for folder in folders:
        outcome = _upload(folder, options) if folder.provenance() else "not started, skipped"
        say(f"{folder.path.absolute().name}: {outcome}")
    for sweep in sweeps_with_tables(options.folder.expanduser()):
        say(f"{sweep.run_name}: {_upload(sweep, options)}")


def _upload(folder: Folder, options: Namespace) -> str:
    if is_uploaded(folder) and not (options.project or options.entity):
        return "uploaded already"
    own = (folder.summary() if isinstance(folder, SweepFolder) else folder.config())["wandb"]
    config = WandbConfig("online", options.project or own["project"], options.entity or own["entity"])
    try:
        with folder.locked(wait=False):
            is_open = isinstance(folder, CellFolder) and read_state(folder).state in OPEN
            fault = Uploader(folder, config, "online").finish(int(is_open), options.timeout)
    except BusyError:
        return "running, skipped"
    if fault:
        raise AblateError(f"W&B did not take {folder.path.name}: {fault}. Nothing is lost: run the same command later.")
    return "uploaded"
