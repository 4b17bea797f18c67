"""A process that sends a cell's files to W&B as they grow.

W&B's client retries for hours when the server is down, and its service outlives it meanwhile. A process can be killed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from ablate.config.schema import WandbConfig
from ablate.store.folder import CellFolder
from ablate.store.sweep_folder import SweepFolder
from ablate.system.errors import first_line
from ablate.system.progress import say
from ablate.system.signals import kill_descendants
from ablate.tracking.client import temporary_files_in
from ablate.tracking.runs import Folder, open_run

POLL_SECONDS = 2

_START = "import sys; from ablate.tracking.uploader import follow; follow(*sys.argv[1:])"


class Uploader:
    def __init__(self, folder: Folder, config: WandbConfig) -> None:
        kind = "cell" if isinstance(folder, CellFolder) else "sweep"
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, kind, str(folder.path), config.project or "", config.entity or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for the cell
        )
        self._fault = "its process died"
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def finish(self, exit_code: int, seconds: float) -> str | None:
        """None if all was sent in time, else the reason why not."""
        assert self._process.stdin
        try:
            with suppress(BrokenPipeError):
                print(exit_code, file=self._process.stdin, flush=True)
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"no answer within {seconds:g} s"
        finally:
            with suppress(BrokenPipeError):
                self._process.stdin.close()
            self._process.wait()
        self._listener.join(1)
        return self._fault if status else None

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                kind, _, text = line.strip().partition(" ")
                if kind == "address":
                    say(f"  W&B: {text}")
                elif kind == "fault":
                    self._fault = text


def follow(kind: str, path: str, project: str, entity: str) -> None:
    """A line of input is the cell's exit code. The end of input is the end of the cell, or of its patience."""
    exit_codes: SimpleQueue[int] = SimpleQueue()
    scratch = tempfile.mkdtemp()
    ending = threading.Lock()

    def end(status: int) -> None:
        ending.acquire()  # killing the service makes the other thread fail, and end here too
        kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(status)

    def listen() -> None:
        for line in sys.stdin:
            exit_codes.put(int(line))
        end(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        with temporary_files_in(scratch):
            folder = CellFolder(Path(path)) if kind == "cell" else SweepFolder(Path(path))
            run = open_run(folder, WandbConfig("online", project or None, entity or None), "online")
            print("address", run.url, flush=True)
            while True:
                run.catch_up()
                with suppress(Empty):
                    run.finish(exit_codes.get(timeout=POLL_SECONDS))
                    end(0)
    except Exception as error:
        print("fault", first_line(error), flush=True)
    finally:
        end(1)
