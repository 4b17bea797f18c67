"""A function in a process of its own, which is forked from the server and never outlives the sweep."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ablate.system import signals


class Child:
    """Its lines of output come through the parent, so that those of several children never run into each other."""

    def __init__(self, task: Callable[[], Any], prefix: str = "", environment: Mapping[str, str] | None = None) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["ablate.sweep.launchers.fork_server"])
        self.connection, theirs = context.Pipe()
        # The task is unpickled only once the child has its environment: a user's module may read that.
        arguments = theirs, os.environ | dict(environment or {}), pickle.dumps(task)
        self._process = context.Process(target=_main, args=arguments)
        self._process.start()
        theirs.close()
        self._prefix = prefix
        self.result: Any = None  # stays None if the process dies
        self.ended = False

    def listen(self) -> None:
        """Take one message, once the connection has one."""
        try:
            with signals.uncut():  # the rest of half a message would pass for the child's end
                kind, content = self.connection.recv()
                if kind == "result":
                    self.result = content
        except (EOFError, OSError):
            self.ended = True
            self.connection.close()
            self._process.join()
            return
        if kind != "result":
            with suppress(OSError):  # a closed terminal or a full disk under the log must not stop the cells
                print(f"{self._prefix}{content}", file=getattr(sys, kind), flush=True)

    def send(self, number: int) -> None:
        if not self.ended and self._process.pid:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def cause_of_death(self) -> str:
        code = self._process.exitcode or 0
        if code == -signal.SIGKILL:
            return "The cell's process was killed, perhaps for lack of memory. If so, lower hydra.launcher.workers."
        return f"The cell's process ended with {signal.Signals(-code).name if code < 0 else f'exit status {code}'}."


class _Lines(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, send: Callable[[str, Any], None], name: str, descriptor: int) -> None:
        self._send, self._name, self._descriptor, self._rest = send, name, descriptor, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            self._send(self._name, line)
        return len(text)

    def fileno(self) -> int:
        return self._descriptor


def _main(connection: Connection, environment: Mapping[str, str], task: bytes) -> None:
    os.set_inheritable(connection.fileno(), False)  # the parent takes its closing for this process's end
    os.register_at_fork(after_in_child=partial(_detach, connection))
    # A user's reward gets the pools that it gets outside a sweep. Those of a fork server cannot import its file.
    multiprocessing.set_start_method(None, force=True)
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, args=(connection,), daemon=True).start()
    sending = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with sending, suppress(OSError):
            connection.send((kind, content))

    sys.stdout, sys.stderr = _Lines(send, "stdout", 1), _Lines(send, "stderr", 2)
    try:
        with signals.handled():
            result = pickle.loads(task)()
    except KeyboardInterrupt:
        result = "interrupted"
    send("result", result)
    signals.kill_descendants()


def _detach(connection: Connection) -> None:
    """In a fork, which would otherwise keep the parent waiting after this process is killed."""
    connection.close()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _end_with_parent(connection: Connection) -> None:
    connection.poll(None)  # the parent sends nothing, so this returns when its end closes
    signals.kill_descendants()
    os.kill(os.getpid(), signal.SIGKILL)
