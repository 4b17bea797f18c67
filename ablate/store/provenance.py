"""The circumstances of a run: all that may explain a number without being part of the experiment."""

import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import ablate
from ablate.paths import PACKAGE

LIBRARIES = ("torch", "transformers", "peft", "trl", "numpy", "math-verify", "hydra-core", "wandb")


def circumstances() -> dict[str, Any]:
    return {"started": datetime.now(UTC).isoformat(timespec="seconds"), **_software()}


@cache
def _software() -> dict[str, Any]:
    versions = {"ablate": ablate.__version__, "python": platform.python_version()}
    return {"commit": _commit(), "versions": versions | {name: version(name) for name in LIBRARIES}}


def _commit() -> str | None:
    """Of the checkout that ablate runs from, with `-dirty` after local edits. None for an installed copy."""
    if not (PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
