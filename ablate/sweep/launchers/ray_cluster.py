"""Joining a Ray cluster, or starting one that keeps to this machine."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from ablate.system.errors import AblateError, first_line

CONNECT_SECONDS = 10
_ALWAYS = {"RAY_DEDUP_LOGS": "0"}  # it would hide one cell's lines as repeats of another's
# Despite its name, the first keeps Ray on loopback on any system, and from probing for this machine's address.
_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield the `ray` module, connected for the block. A script that has called `ray.init` keeps its connection."""
    if not find_spec("ray"):
        raise AblateError("hydra/launcher=ray needs Ray. Run `pip install '.[ray]'` in ablate's folder.")
    with ExitStack() as stack:
        for name, value in (_ALWAYS | ({} if address else _LOCAL)).items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name, None)
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            with _our_sigterm_kept():
                (_join if address else _start)(ray, address)
        yield ray


def _join(ray: Any, address: Any) -> None:
    try:
        if place := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):  # Ray itself would try for minutes
            socket.create_connection((place[1], int(place[2])), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:  # Ray has classes of its own for a wrong token and a wrong version
        raise AblateError(
            f"Cannot join the Ray cluster at {address} ({first_line(error)}). Check hydra.launcher.address or "
            "RAY_ADDRESS, or give null to start a Ray on this machine."
        ) from error


def _start(ray: Any, _: object) -> None:
    from ablate.internals.of_ray import without_outside_contact

    with without_outside_contact():
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)


@contextmanager
def _our_sigterm_kept() -> Iterator[None]:
    """Undo Ray's handler, which would exit without stopping the cells."""
    ours = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)
