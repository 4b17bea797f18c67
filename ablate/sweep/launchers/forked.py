"""A task in a process of its own, which never outlives the sweep. Forked from the fork server, it starts at once."""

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
from types import ModuleType
from typing import Any

from ablate.system import signals
from ablate.system.subprocess import describe_exit


class ForkedProcess:
    """A running task. Its output comes through the parent line by line, so that several never run into each other."""

    def __init__(self, task: Callable[[], Any], prefix: str = "", environment: Mapping[str, str] | None = None) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["ablate.sweep.launchers.fork_server"])
        self.connection, theirs = context.Pipe()
        # The task is unpickled only once the process has its environment: a user's module may read that.
        arguments = theirs, os.environ | dict(environment or {}), pickle.dumps(task)
        self._process = context.Process(target=_main, args=arguments)
        # multiprocessing would run the user's script again in the new process, and settle their start method for them.
        main, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
        try:
            sys.modules["__main__"] = ModuleType("__main__")
            self._process.start()
        finally:
            sys.modules["__main__"] = main
            multiprocessing.set_start_method(method, force=True)
        theirs.close()
        self._prefix = prefix
        self.result: Any = None  # stays None if the process dies
        self.ended = False

    def listen(self) -> None:
        """Take one message, once the connection has one."""
        try:
            with signals.deferred():  # the rest of half a message would pass for the process's end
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

    def send_signal(self, number: int) -> None:
        if not self.ended and self._process.pid:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    @property
    def exit_reason(self) -> str:
        return describe_exit(self._process.exitcode or 0)


class _Lines(io.TextIOBase):
    """A stand-in for stdout or stderr that sends whole lines to the parent."""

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
    """Drop the connection in a further fork, which would keep the parent waiting after this process is killed."""
    connection.close()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _end_with_parent(connection: Connection) -> None:
    connection.poll(None)  # the parent sends nothing, so this returns when its end closes
    signals.kill_descendants()
    os.kill(os.getpid(), signal.SIGKILL)
