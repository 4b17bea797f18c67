"""What Slurm and Ray share: a cell's work as bytes, which a process on another machine runs.

Slurm keeps those bytes in a file, so they hold no secret. A list of the secrets travels beside them.
"""

import io
import os
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ablate.sweep.pipeline import Sweep
from ablate.system.progress import say
from ablate.system.secrets import Secret, hidden


def by_cell(sweep: Sweep) -> list[list[int]]:
    """Return the pending jobs of each cell. One process does them all, as a second would hold its GPU and wait."""
    indices: dict[Path, list[int]] = defaultdict(list)
    for index in sweep.pending:
        indices[sweep.plans[index].folder.path].append(index)
    return list(indices.values())


def secrets_of(sweep: Sweep) -> list[str]:
    """Return each text in the pending jobs' settings and environments that is a secret or holds one."""
    settings = [[asdict(sweep.jobs[index].config), sweep.jobs[index].environment] for index in sweep.pending]
    return list(dict.fromkeys(_secret_texts(settings)))


def _secret_texts(value: Any) -> list[str]:
    if isinstance(value, str):
        return [str(value)] if hidden(value) != value else []
    if isinstance(value, Mapping):
        value = list(value.values())
    return [text for item in value for text in _secret_texts(item)] if isinstance(value, list) else []


def packed(sweep: Sweep, indices: list[int], secrets: Sequence[str]) -> bytes:
    """Return a cell's plans as they are now, whatever happens to the configs and the data while it waits."""
    positions = {text: position for position, text in enumerate(secrets)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> tuple[int, bool] | None:
            if isinstance(value, str) and value in positions:
                return positions[value], isinstance(value, Secret)
            return None

    stream = io.BytesIO()
    Pickler(stream).dump(sweep.jobs[indices[0]].environment)
    Pickler(stream).dump([sweep.plans[index] for index in indices])
    return stream.getvalue()


def run_packed(work: bytes, secrets: Sequence[str]) -> list[str]:
    """Run what `packed` returned, and return the outcome of each plan."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[int, bool]) -> str:
            position, is_secret = reference
            return Secret(secrets[position]) if is_secret else secrets[position]

    stream = io.BytesIO(work)
    os.environ.update(Unpickler(stream).load())  # before torch and a user's module read it
    from ablate.cell.run import run_cell

    plans = Unpickler(stream).load()
    say(str(plans[0].folder.path))
    return [run_cell(plan, wait=True) for plan in plans]
