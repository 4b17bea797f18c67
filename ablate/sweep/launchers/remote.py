"""What Slurm and Ray share: a cell's work as bytes, which a process on another machine runs."""

import os
import pickle
from collections import defaultdict
from pathlib import Path

from ablate.sweep.pipeline import Sweep
from ablate.system.progress import say


def by_cell(sweep: Sweep) -> list[list[int]]:
    """Return the pending jobs of each cell. One process does them all, as a second would hold its GPU and wait."""
    indices: dict[Path, list[int]] = defaultdict(list)
    for index in sweep.pending:
        indices[sweep.plans[index].folder.path].append(index)
    return list(indices.values())


def packed(sweep: Sweep, indices: list[int]) -> bytes:
    """Return a cell's plans as they are now, whatever happens to the configs and the data while it waits."""
    plans = pickle.dumps([sweep.plans[index] for index in indices])
    return pickle.dumps((sweep.jobs[indices[0]].environment, plans))


def run_packed(work: bytes) -> list[str]:
    """Run what `packed` returned, and return the outcome of each plan."""
    environment, pickled = pickle.loads(work)
    os.environ.update(environment)  # before torch and a user's module read it
    from ablate.cell.run import run_cell

    plans = pickle.loads(pickled)
    say(str(plans[0].folder.path))
    return [run_cell(plan, wait=True) for plan in plans]
