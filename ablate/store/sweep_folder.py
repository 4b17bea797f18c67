"""OUTPUT_DIR/sweeps/<name>/: how the latest command under that name ended. It can be made again from the cells."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ablate.store import lock
from ablate.store.folder import FORMAT_VERSION
from ablate.system import files


@dataclass(frozen=True)
class SweepFolder:
    """The files of one named sweep."""

    path: Path

    @classmethod
    def of(cls, output_dir: Path, name: str) -> "SweepFolder":
        return cls(output_dir / "sweeps" / name)

    @property
    def run_name(self) -> str:
        """The name of the W&B run that holds its tables."""
        return f"{self.path.name}-tables"

    def locked(self, wait: bool) -> AbstractContextManager[None]:
        """Keep other processes out of the folder. Without `wait`, raises BusyError."""
        return lock.locked(self.path, wait)

    def summary(self) -> dict[str, Any]:
        """Return summary.json, or an empty dict if it is unusable. `tables` holds each table's columns and rows."""
        try:
            summary = dict(json.loads((self.path / "summary.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
        return summary if summary.get("format_version") == FORMAT_VERSION else {}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        files.write_json(self.path / "summary.json", {"format_version": FORMAT_VERSION, **summary})


def sweeps_with_tables(output_dir: Path) -> list[SweepFolder]:
    return [each for each in map(SweepFolder, sorted(output_dir.glob("sweeps/*"))) if each.summary().get("tables")]
