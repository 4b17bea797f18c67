"""Keep W&B up to date with a cell, without ever being in its way.

Online, an uploader follows the cell's files, so the cell never waits for the network. Offline there is nobody to watch,
and the run is written once the cell ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from ablate.config.schema import WandbConfig
from ablate.store.sweep_folder import SweepFolder
from ablate.system import signals
from ablate.system.errors import first_line
from ablate.system.progress import warn
from ablate.tracking.client import choose_mode, temporary_files_in
from ablate.tracking.runs import open_run
from ablate.tracking.server import Ending, Folder
from ablate.tracking.uploader import Uploader

WAIT_WHEN_INTERRUPTED = 5  # seconds. The next start sends whatever is left


@contextmanager
def mirrored(folder: Folder, config: WandbConfig) -> Iterator[None]:
    """Send the folder's files to W&B while the block writes them, or offline once it ends."""
    mode = choose_mode(config.mode)
    uploader = Uploader(folder, config, mode) if mode == "online" else None
    ending: Ending = "failed"
    try:
        yield
        ending = "done"
    except KeyboardInterrupt:
        ending = "preempted"
        raise
    finally:
        if ending == "preempted":
            if uploader:
                with signals.winding_down():
                    uploader.finish(ending, WAIT_WHEN_INTERRUPTED)
        elif fault := uploader and uploader.finish(ending, config.wait):
            warn(f"W&B did not take the run: {fault}. Logging offline instead; `python -m ablate upload` sends it.")
            _write_offline(folder, config, ending)
        elif mode == "offline":
            _write_offline(folder, config, ending)


def mirror(folder: Folder, config: WandbConfig) -> None:
    """Send a folder whose files are complete."""
    with mirrored(folder, config):
        pass


def _write_offline(folder: Folder, config: WandbConfig, ending: Ending) -> None:
    """Write an offline run. A cell's process has the client imported already, and uses it for nothing else."""
    fault = None
    if isinstance(folder, SweepFolder):  # this process may be a script or a notebook with a W&B run of its own
        fault = Uploader(folder, config, "offline").finish(ending, None)
    else:
        try:
            import wandb  # noqa: F401  # first: the folders that importing makes must last as long as this process

            with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, temporary_files_in(scratch):
                open_run(folder, config, "offline").finish(ending)
        except Exception as error:
            fault = first_line(error)
    if fault:
        warn(f"the W&B run was not written: {fault}. `python -m ablate upload` does without it.")
