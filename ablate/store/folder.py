"""A cell's folder. docs/outputs.md describes the files."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ablate import files
from ablate.errors import AblateError
from ablate.progress import say

FORMAT_VERSION = 1
SCORES = ("n", "correct", "accuracy", "partial")

Row = Mapping[str, Any]


@dataclass(frozen=True)
class CellFolder:
    path: Path

    @property
    def adapter(self) -> Path:
        """It appears whole, after the last step, and so marks the end of training."""
        return self.path / "adapter"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out of the cell. The lock dies with its owner."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say("  waiting for another process that works on this cell")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def start(self, config: Row, provenance: Row) -> None:
        """Begin at step 1, dropping the lines of an interrupted attempt."""
        files.write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        files.write_json(self.path / "provenance.json", {"format_version": FORMAT_VERSION, **provenance, "runs": []})
        files.write_jsonl(self.path / "metrics.jsonl", [])
        files.write_jsonl(self.path / "samples.jsonl", [])
        (self.path / "eval_steps.jsonl").unlink(missing_ok=True)
        shutil.rmtree(self.path / "eval_steps", ignore_errors=True)

    def record_run(self, run: Row) -> None:
        """Note a process that works on the cell: the one that trains, or a later one that evaluates."""
        provenance = self.provenance()
        provenance.setdefault("runs", []).append(run)
        files.write_json(self.path / "provenance.json", provenance)

    def record_step(self, metrics: Row, samples: Sequence[Row]) -> None:
        files.append_jsonl(self.path / "samples.jsonl", samples)
        files.append_jsonl(self.path / "metrics.jsonl", [metrics])

    def record_evaluation(self, entry: Row, answers: Sequence[Row]) -> Row:
        """Store the answers, and return the evaluation's entry for `write_result`."""
        file = f"eval/{entry['key']}.jsonl"
        self.write_answers(file, answers)
        return {**entry, "file": file}

    def record_step_evaluation(self, step: int, entry: Row, answers: Sequence[Row]) -> None:
        file = f"eval_steps/{entry['key']}-step{step}.jsonl"
        self.write_answers(file, answers)
        self.write_step_evaluations([*self.step_evaluations(), {"step": step, **entry, "file": file}])

    def write_answers(self, file: str, answers: Sequence[Row]) -> None:
        files.write_jsonl(self.path / file, answers)

    def write_step_evaluations(self, entries: Sequence[Row]) -> None:
        files.write_jsonl(self.path / "eval_steps.jsonl", entries)

    def write_result(self, labels: Row, evaluations: Sequence[Row]) -> None:
        """`evaluations` run from the oldest to the latest."""
        latest = {entry["benchmark"]: {field: entry[field] for field in SCORES} for entry in evaluations}
        result = {"format_version": FORMAT_VERSION, **labels, "benchmarks": latest, "evaluations": evaluations}
        files.write_json(self.path / "result.json", result)

    def result(self) -> dict[str, Any]:
        """Empty if the cell has none yet."""
        return self._read_json("result.json")

    def provenance(self) -> dict[str, Any]:
        return self._read_json("provenance.json")

    def evaluations(self) -> dict[str, Row]:
        """The finished evaluations by key, oldest first."""
        entries = self.result().get("evaluations", [])
        return {entry["key"]: entry for entry in entries if (self.path / entry["file"]).is_file()}

    def metrics(self) -> list[dict[str, Any]]:
        return self._read_jsonl("metrics.jsonl")

    def samples(self) -> list[dict[str, Any]]:
        return self._read_jsonl("samples.jsonl")

    def step_evaluations(self) -> list[dict[str, Any]]:
        return self._read_jsonl("eval_steps.jsonl")

    def answers(self, entry: Row) -> list[dict[str, Any]]:
        rows = self._read_jsonl(entry["file"])
        with self._damage_explained(entry["file"]):
            if len(rows) != entry["n"] or not all({"id", "gold", "response", "correct"} <= set(row) for row in rows):
                raise ValueError(f"it should hold {entry['n']} whole answers")
        return rows

    def _read_jsonl(self, name: str) -> list[dict[str, Any]]:
        with self._damage_explained(name) as file:
            return files.read_jsonl(file) if file.exists() else []

    def _read_json(self, name: str) -> dict[str, Any]:
        with self._damage_explained(name) as file:
            if not file.exists():
                return {}
            content = dict(json.loads(file.read_bytes()))
        if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise AblateError(f"{file} was written by a newer ablate. Upgrade, or choose another output_dir.")
        return content

    @contextmanager
    def _damage_explained(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (ValueError, TypeError) as error:
            raise AblateError(
                f"{self.path / name} is damaged ({error}). Restore it, or move it away: the adapter is kept."
            ) from error


def cell_folders(path: Path) -> list[CellFolder]:
    """The cells in an output folder, or the one cell that `path` is."""
    if not path.is_dir():
        raise AblateError(f"There is no folder {path}. Give the output_dir of a sweep, or one cell's folder.")
    markers = [*path.glob("provenance.json"), *sorted(path.glob("*/provenance.json"))]
    if not markers:
        raise AblateError(f"{path} holds no cells. Give the output_dir of a sweep, or one cell's folder.")
    return [CellFolder(marker.parent) for marker in markers]
