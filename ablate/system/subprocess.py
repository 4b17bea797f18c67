"""A subprocess that exchanges Python objects with its parent through a pipe, and never outlives it.

vLLM, the grader, the W&B uploader and a cell's further ranks all run in one. multiprocessing would import the user's
main script again, and a fork cannot use CUDA.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from ablate.system import signals
from ablate.system.errors import LostProcessError

_START = "import sys; sys.path[:] = sys.argv[5:]; from ablate.system.subprocess import main; main(*sys.argv[1:5])"


class Subprocess:
    """A new Python process that runs `module.serve(connection)`. Messages call it `name`.

    Its output goes to `log`, or else where ours does. With `private_tmp` it gets a TMPDIR that ends with it.
    """

    def __init__(
        self,
        name: str,
        module: str,
        environment: Mapping[str, str] = os.environ,
        log: IO[Any] | int | None = None,
        private_tmp: bool = False,
    ) -> None:
        self._name, self._tmp = name, tempfile.mkdtemp(prefix="ablate-") if private_tmp else ""
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, module, str(theirs.fileno()), str(os.getpid()), self._tmp, *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environment, "TMPDIR": self._tmp} if private_tmp else environment,
                process_group=0,  # Ctrl-C is for the parent
            )

    def send(self, message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError as error:
            raise self.exit_error() from error

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError) as error:
            raise self.exit_error() from error

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def exit_error(self) -> LostProcessError:
        """Wait for the process to end, and return the error that says how it did."""
        return LostProcessError(self._name, describe_exit(self._process.wait()))

    def stop(self) -> int:
        """Kill the process and its descendants, and return its exit status."""
        if not self.has_ended():
            signals.kill_descendants(self._process.pid)
            self._process.kill()
        status = self._process.wait()
        shutil.rmtree(self._tmp, ignore_errors=True)
        return status


def describe_exit(status: int) -> str:
    """Return the words that follow a process's name, such as "ended with SIGSEGV"."""
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"ended with {signal.Signals(-status).name if status < 0 else f'exit status {status}'}"


def main(module: str, descriptor: str, parent: str, tmp: str) -> None:
    """Run in the subprocess: serve the connection until `serve` returns or the parent is gone."""

    def end_with_parent() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.2)
        signals.kill_descendants()
        shutil.rmtree(tmp, ignore_errors=True)
        os._exit(1)

    signals.ignore()  # Slurm signals every process of a job, and the parent needs this one while it saves
    os.set_inheritable(int(descriptor), False)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        import_module(module).serve(Connection(int(descriptor)))
    except (EOFError, ConnectionError):  # the parent is gone, and the cleaning up is still to do
        end_with_parent()
