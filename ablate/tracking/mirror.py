"""Keep W&B up to date with a cell, without ever being in its way.

Online, an uploader follows the cell's files, so the cell never waits for the network. Offline there is nobody to watch,
and the run is written once the cell ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from ablate.config.schema import WandbConfig
from ablate.system.errors import first_line
from ablate.system.progress import warn
from ablate.tracking.client import choose_mode, temporary_files_in
from ablate.tracking.runs import Folder, open_run
from ablate.tracking.uploader import Uploader

WAIT_WHEN_INTERRUPTED = 5  # seconds. The next start sends whatever is left


@contextmanager
def mirrored(folder: Folder, config: WandbConfig) -> Iterator[None]:
    mode = choose_mode(config.mode)
    uploader = Uploader(folder, config) if mode == "online" else None
    exit_code, interrupted = 1, False
    try:
        yield
        exit_code = 0
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        fault = uploader and uploader.finish(exit_code, WAIT_WHEN_INTERRUPTED if interrupted else config.wait)
        if fault and not interrupted:
            warn(f"W&B did not take the run: {fault}. Logging offline instead; `python -m ablate upload` sends it.")
        if (fault or mode == "offline") and not interrupted:
            _write_offline(folder, config, exit_code)


def mirror(folder: Folder, config: WandbConfig) -> None:
    """For files that are complete."""
    with mirrored(folder, config):
        pass


def _write_offline(folder: Folder, config: WandbConfig, exit_code: int) -> None:
    try:
        import wandb  # first: the folders that importing makes must last as long as this process

        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, temporary_files_in(scratch):
            open_run(folder, config, "offline").finish(exit_code)
            with suppress(SystemExit):  # its way to say that the service ended badly, after the run was written
                wandb.teardown()
    except Exception as error:
        warn(f"the W&B run was not written: {first_line(error)}. `python -m ablate upload` does without it.")
