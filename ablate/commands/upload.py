"""`python -m ablate upload [OUTPUT_DIR]`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ablate.config.schema import WandbConfig
from ablate.errors import AblateError
from ablate.progress import say
from ablate.store.folder import CellFolder, cell_folders
from ablate.store.lock import BusyError
from ablate.store.state import OPEN, read_state
from ablate.store.wandb_run import choose_mode, is_uploaded
from ablate.store.wandb_uploader import Uploader


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate upload", description="Send cells to W&B from their files.")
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
        say(f"{folder.path.absolute().name}: {_upload(folder, options)}")


def _upload(folder: CellFolder, options: Namespace) -> str:
    if not folder.provenance():
        return "not started, skipped"
    if is_uploaded(folder) and not (options.project or options.entity):
        return "uploaded already"
    own = folder.config()["wandb"]
    config = WandbConfig("online", options.project or own["project"], options.entity or own["entity"])
    try:
        with folder.locked(wait=False):
            fault = Uploader(folder, config).finish(int(read_state(folder).state in OPEN), options.timeout)
    except BusyError:
        return "running, skipped"
    if fault:
        raise AblateError(f"W&B did not take {folder.path.name}: {fault}. Nothing is lost: run the same command later.")
    return "uploaded"
