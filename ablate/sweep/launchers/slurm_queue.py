"""What Slurm says of its limits and of our jobs.

submitit's own waiting is not used. It needs accounting, takes a suspended job for an ended one, and stops at the first
job that is lost.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ablate.system.errors import AblateError

USUAL_ARRAY_LIMIT = 1001
UNKNOWN = "UNKNOWN"  # the state of a job that neither the queue nor the accounts know
POLL_SECONDS = 2, 30  # at first, and at most. An ended job stays in the queue for five minutes by default
ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "SPECIAL_EXIT", "TIMEOUT"),
}
_QUEUE_FLAGS = ("--noheader", "--all", "--array", "--states=all", "-o%i %T")


def cluster_flags(sbatch_options: Mapping[str, Any]) -> list[str]:
    """Return the flags that send Slurm's other commands to the cluster to which sbatch submits."""
    name = os.environ.get("SBATCH_CLUSTERS") or sbatch_options.get("clusters") or sbatch_options.get("cluster")
    name = str(name or os.environ.get("SLURM_CLUSTERS") or "")
    if "," in name or name == "all":
        raise AblateError(
            f"clusters={name} names several Slurm clusters, whose job numbers could be confused. Name one of them."
        )
    return [f"--clusters={name}"] if name else []


def array_limit(cluster: Sequence[str]) -> int:
    """Return the most jobs that one array may have. It is 1 on a cluster that allows no arrays."""
    config = _ask("scontrol", *cluster, "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(min(map(int, limits), default=USUAL_ARRAY_LIMIT), 1)


def ended_jobs(ids: Sequence[str], cluster: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Wait for the jobs, and yield each one's id and state as it ends."""
    before: dict[str, str | None] = dict.fromkeys(ids, "")
    started = time.monotonic()
    while before:
        time.sleep(min(POLL_SECONDS[0] + (time.monotonic() - started) / 60, POLL_SECONDS[1]))
        listed = _ask("squeue", *cluster, *_QUEUE_FLAGS, f"--user={os.getuid()}")
        if listed is None:  # the controller may be restarting
            continue
        states = dict(re.findall(r"(\S+) (\S+)", listed))
        for job in list(before):
            state = states.get(job)
            # It must stand for two polls, since a job passes through some of these states as it is requeued.
            if state == before[job] and (state is None or state in ENDED):
                del before[job]
                yield job, state or _accounted_state(job, cluster)
            elif state is None and before[job] in ENDED:
                yield job, str(before.pop(job))
            else:
                before[job] = state


def _accounted_state(job: str, cluster: Sequence[str]) -> str:
    """Return the state of a job that the queue has forgotten. Not every cluster keeps accounts."""
    account = _ask("sacct", *cluster, "--noheader", "--allocations", "--parsable2", "--format=State", f"-j{job}")
    return account.split()[0] if account and account.split() else UNKNOWN


def _ask(*command: str) -> str | None:
    """Return a command's output, or None if it fails. The user's own defaults for squeue would hide jobs."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
