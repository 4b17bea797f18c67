"""What Slurm says of its limits and of our jobs.

submitit's own waiting is not used. It needs accounting, takes a suspended job for an ended one, and stops at the first
job that is lost.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence

USUAL_ARRAY_LIMIT = 1001
POLL_SECONDS = 2, 30  # at first, and at most. An ended job stays in the queue for five minutes by default
ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "SPECIAL_EXIT", "TIMEOUT"),
}


def array_limit() -> int:
    """Return the most jobs that one array may have. It is 1 on a cluster that allows no arrays."""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", _ask("scontrol", "show", "config") or "")
    return max(min(map(int, limits), default=USUAL_ARRAY_LIMIT), 1)


def ended_jobs(ids: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Wait for the jobs, and yield each one's id and state as it ends."""
    before: dict[str, str | None] = dict.fromkeys(ids, "")
    started = time.monotonic()
    while before:
        time.sleep(min(POLL_SECONDS[0] + (time.monotonic() - started) / 60, POLL_SECONDS[1]))
        listed = _ask("squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "-o%i %T")
        if listed is None:  # the controller may be restarting
            continue
        states = dict(re.findall(r"(\S+) (\S+)", listed))
        for job in list(before):
            state = states.get(job)
            # It must stand for two polls, since a job passes through some of these states as it is requeued.
            if state == before[job] and (state is None or state in ENDED):
                del before[job]
                yield job, state or _accounted_state(job)
            elif state is None and before[job] in ENDED:
                yield job, str(before.pop(job))
            else:
                before[job] = state


def _accounted_state(job: str) -> str:
    """Return the state of a job that the queue has forgotten. Not every cluster keeps accounts."""
    words = (_ask("sacct", "--noheader", "--allocations", "--parsable2", "--format=State", f"-j{job}") or "").split()
    return words[0] if words else "UNKNOWN"


def _ask(*command: str) -> str | None:
    """Return a command's output, or None if it fails. The user's own defaults for squeue would hide jobs."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
