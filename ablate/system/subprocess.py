"""A process that works for this one, is spoken to through a pipe, and never outlives it.

It is a plain subprocess. multiprocessing's would import the user's main script again, and a fork cannot use CUDA.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from ablate.system import signals
from ablate.system.errors import LostProcessError

_START = "import sys; sys.path[:] = sys.argv[4:]; from ablate.system.subprocess import main; main(*sys.argv[1:4])"


class Companion:
    def __init__(self, name: str, module: str, environment: Mapping[str, str], log: IO[Any] | None = None) -> None:
        """It runs `module.serve(connection)`. `name` is for messages."""
        self._name = name
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, module, str(theirs.fileno()), str(os.getpid()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                process_group=0,  # Ctrl-C is for the parent
            )

    def send(self, message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError as error:
            raise self.loss() from error

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError) as error:
            raise self.loss() from error

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def loss(self) -> LostProcessError:
        """Waits for its end."""
        code = self._process.wait()
        how = f"ended with {signal.Signals(-code).name if code < 0 else f'exit status {code}'}"
        return LostProcessError(
            self._name, "was killed, perhaps for lack of memory" if code == -signal.SIGKILL else how
        )

    def stop(self) -> None:
        if not self.has_ended():
            signals.kill_descendants(self._process.pid)
            self._process.kill()
        self._process.wait()
        self._connection.close()


def main(module: str, descriptor: str, parent: str) -> None:
    for number in signals.SIGNALS:  # Slurm signals every process of a job, and the parent needs time to save
        signal.signal(number, signal.SIG_IGN)
    os.set_inheritable(int(descriptor), False)
    threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    import_module(module).serve(Connection(int(descriptor)))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    signals.kill_descendants()
    os.kill(os.getpid(), signal.SIGKILL)
