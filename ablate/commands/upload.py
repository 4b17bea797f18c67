"""`python -m ablate upload [OUTPUT_DIR]`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from ablate.config.schema import WandbConfig
from ablate.store.folder import NewerFormatError, cell_folders
from ablate.store.sweep_folder import SweepFolder, sweeps_with_tables
from ablate.system.claims import BusyError
from ablate.system.errors import AblateError, described
from ablate.system.progress import say
from ablate.tracking.client import require_online
from ablate.tracking.server import Folder, Server, content, ending_of
from ablate.tracking.uploader import Uploader


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate upload", description="Send cells and sweeps' tables to W&B.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    parser.add_argument("--project", help="in place of each cell's wandb.project")
    parser.add_argument("--entity", help="in place of each cell's wandb.entity")
    parser.add_argument("--timeout", type=float, default=90, help="seconds to wait for each cell")
    options = parser.parse_args(arguments)
    path = options.folder.expanduser()
    folders: dict[str, Folder] = {cell.path.absolute().name: cell for cell in cell_folders(path)}
    folders |= {sweep.run_name: sweep for sweep in sweeps_with_tables(path)}
    require_online("Uploading")
    server, failed = Server(options.timeout), 0
    for name, folder in folders.items():
        try:
            say(f"{name}: {_upload(folder, server, options)}")
        except BusyError:
            say(f"{name}: running, skipped")
        except NewerFormatError:
            raise
        except (AblateError, OSError) as error:
            say(f"{name}: not uploaded: {described(error)}")
            failed += 1
    if failed:
        raise AblateError(
            f"{failed} of {len(folders)} runs were not uploaded. Nothing is lost: run the same command later."
        )


def _upload(folder: Folder, server: Server, options: Namespace) -> str:
    if not isinstance(folder, SweepFolder):
        folder.check_format()
        if not folder.provenance():
            return "not started, skipped"
    own = (folder.summary() if isinstance(folder, SweepFolder) else folder.config())["wandb"]
    project = server.project(options.entity or own["entity"], options.project or own["project"])
    if server.holds(folder, project, content(folder, ending_of(folder))):
        return "uploaded already"
    with folder.locked(wait=False):
        uploader = Uploader(folder, WandbConfig("online", project.name, project.entity), "online")
        if fault := uploader.finish(ending_of(folder), options.timeout):
            raise AblateError(f"{fault}.")
    return "uploaded"
