"""A subprocess that sends a folder's files to W&B as they grow.

W&B's client retries for hours when the server is down, and its service outlives it meanwhile. A process can be killed.
"""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from subprocess import DEVNULL

from ablate.config.schema import WandbConfig
from ablate.system.errors import AblateError, LostProcessError, first_line
from ablate.system.progress import say
from ablate.system.subprocess import Subprocess
from ablate.tracking.client import Mode
from ablate.tracking.runs import Run, open_run
from ablate.tracking.server import Ending, Folder

POLL_SECONDS, RETRY_SECONDS = 2, 30


class Uploader:
    """The parent's side of the uploading subprocess."""

    def __init__(self, folder: Folder, config: WandbConfig, mode: Mode) -> None:
        self._process = Subprocess("The W&B uploader", __name__, log=DEVNULL, private_tmp=True)
        self._process.send((folder, config, mode))
        self._fault: str | None = "its process died"
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def finish(self, ending: Ending, seconds: float | None) -> str | None:
        """End the run, and return None if all was sent in time, or else the reason why not."""
        try:
            with suppress(LostProcessError):
                self._process.send(ending)
            self._listener.join(seconds)
            return f"no answer within {seconds:g} s" if self._listener.is_alive() else self._fault
        finally:
            self._process.stop()

    def _listen(self) -> None:
        with suppress(LostProcessError):
            while (message := self._process.receive())[0] == "url":
                say(f"  W&B: {message[1]}")
            self._fault = message[1]


def _opened(folder: Folder, config: WandbConfig, mode: Mode, connection: Connection) -> Run:
    """Open the run. While the server does not answer, try again until the parent has finished."""
    while True:
        try:
            return open_run(folder, config, mode)
        except AblateError:
            if connection.poll(RETRY_SECONDS):
                raise


def serve(connection: Connection) -> None:
    """Follow the folder until the parent says how the run has ended. Then report the fault, or None."""
    folder, config, mode = connection.recv()
    fault = None
    try:
        run = _opened(folder, config, mode, connection)
        first_url = run.url
        if first_url:
            connection.send(("url", first_url))
        while not connection.poll(POLL_SECONDS):
            run.catch_up()
        run.finish(connection.recv())
        if run.url != first_url:
            connection.send(("url", f"that run held abandoned values, and is replaced by {run.url}"))
    except Exception as error:
        fault = first_line(error)
    connection.send(("fault", fault))
    while True:  # until it is stopped, which also kills the client's service
        connection.recv()
