"""The circumstances of a run: all that may explain a number without being part of the experiment."""

import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import ablate
from ablate.system.paths import PACKAGE

LIBRARIES = ("torch", "transformers", "peft", "trl", "numpy", "math-verify", "hydra-core", "wandb")


def circumstances() -> dict[str, Any]:
    """Return the time, ablate's commit and the versions of the libraries."""
    return {"started": datetime.now(UTC).isoformat(timespec="seconds"), **_software()}


@cache
def _software() -> dict[str, Any]:
    versions = {"ablate": ablate.__version__, "python": platform.python_version()}
    return {"commit": _commit(), "versions": versions | {name: version(name) for name in LIBRARIES}}


def _commit() -> str | None:
    """Return the commit that ablate runs from, with `-dirty` after local edits, or None for an installed copy."""
    if not (PACKAGE.parent / ".git").exists():
        return None
    try:
        return _git("rev-parse", "HEAD") + ("-dirty" if _git("status", "--porcelain", "--untracked-files=no") else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def _git(*arguments: str) -> str:
    """Run git without locking the index: a kill just then would block the user's next commit."""
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=PACKAGE, capture_output=True, check=True).stdout.decode(errors="replace").strip()
