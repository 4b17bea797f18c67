"""A cell's folder. docs/outputs.md describes the files."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import yaml

from ablate.store import lock, logs
from ablate.store.stored_secrets import cleaned_provenance, cleaned_settings
from ablate.system import files
from ablate.system.claims import check_owner
from ablate.system.errors import AblateError
from ablate.system.secrets import hidden

FORMAT_VERSION = 1
SCORES = ("n", "correct", "accuracy", "partial")
SAVED_AS = {"lora": "adapter", "full": "model"}  # by `model.finetune`
STEP_LOGS = ("metrics.jsonl", "samples.jsonl")
READ_LENGTH = "read_run_length"  # in provenance.json: whether a user's function has, where that is known
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # quicker, where PyYAML was built with it

Row = Mapping[str, Any]


class NewerFormatError(AblateError):
    """A file is in a format that this version does not know."""

    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} was written by a newer ablate. Upgrade, or choose another output_dir.")


@dataclass(frozen=True)
class CellFolder:
    """The files of one cell."""

    path: Path

    def weights(self, finetune: str, step: int | None = None) -> Path:
        """Return the folder of the final adapter or full model, or of the one that was kept after `step`."""
        name = SAVED_AS[finetune]
        return self.path / name if step is None else self.path / f"{name}s" / f"step-{step}"

    def is_trained(self) -> bool:
        """Return whether the final weights are there. They appear whole, after the last step."""
        return any(self.weights(finetune).is_dir() for finetune in SAVED_AS)

    def last_step(self, settings: Row | None = None) -> int:
        """Return the step with which training ends, as far as is known. `settings` default to the cell's identity."""
        settings = settings or self.provenance().get("identity", {})
        if budget := settings.get("train.max_tokens"):
            totals = accumulate(row["tokens"] for row in self.metrics())
            if spent := [step for step, total in enumerate(totals, 1) if total >= budget]:
                return spent[0]
        return int(settings.get("train.steps", 0))

    @property
    def unfinished(self) -> Path:
        """The folder with the finished blocks of evaluations that are under way."""
        return self.path / ".blocks"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        """Return the steps that have a checkpoint, the latest first."""
        names = (re.fullmatch(r"step-(\d+)", file.stem) for file in self.path.glob("checkpoints/*.safetensors"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def checkpoint_files(self, step: int) -> list[Path]:
        """Return a checkpoint's files: its shards if it has any, and then the main one."""
        return [*sorted(self.path.glob(f"checkpoints/step-{step}.rank-*.safetensors")), self.checkpoint(step)]

    def keep_for_good(self, step: int) -> None:
        """Mark a step's checkpoint, which may be yet to come, as one that later checkpoints do not replace."""
        files.write_text(self.checkpoint(step).with_suffix(".kept"), "")

    def prune_checkpoints(self, needed: Collection[int]) -> None:
        """Remove the checkpoints that are neither needed nor kept for good."""
        kept = [step for step in self.checkpoint_steps() if self.checkpoint(step).with_suffix(".kept").exists()]
        self._remove_checkpoints_but({*needed, *kept})

    def _remove_checkpoints_but(self, steps: Collection[int]) -> None:
        """Remove all other checkpoints, and the shards of any that was never finished."""
        check_owner(self.path)
        for step in set(self.checkpoint_steps()) - set(steps):
            self.checkpoint(step).unlink()
        for pattern in ("checkpoints/step-*.rank-*.safetensors", "checkpoints/step-*.kept"):
            for file in self.path.glob(pattern):
                if file.name.partition(".")[0] not in {f"step-{step}" for step in steps}:
                    file.unlink()

    def locked(self, wait: bool = True) -> AbstractContextManager[None]:
        """Keep other processes out of the cell. Without `wait`, raises BusyError."""
        return lock.locked(self.path, wait)

    def is_locked(self) -> bool:
        return lock.is_locked(self.path)

    def check_format(self) -> None:
        """Raise if the cell is of a newer format or is damaged. Call this before anything is written."""
        for name in ("result.json", "provenance.json", "state.json"):
            self.read_json(name, tolerant=name == "state.json")

    def start(self, config: Row, provenance: Row) -> None:
        """Write the cell's config and provenance, unless an earlier process has."""
        if not (self.path / "provenance.json").exists():
            settings = yaml.safe_dump(hidden(config), sort_keys=False, allow_unicode=True)
            files.write_text(self.path / "config.yaml", settings)
            for name in STEP_LOGS:
                (self.path / name).touch()
            self.write_json("provenance.json", {**provenance, "runs": []})

    def keep_source(self, sha256: str, sources: Mapping[str, bytes]) -> None:
        """Keep a copy of a user's files, under the hash by which the identity names them."""
        for name, content in sources.items():
            if not (path := self.path / "source" / sha256[:16] / name).exists():
                with files.atomic_write(path) as draft:
                    draft.write_bytes(content)

    def record_run(self, run: Row) -> None:
        """Note a process that works on the cell."""
        provenance = self.provenance()
        self.write_json("provenance.json", provenance | {"runs": [*provenance.get("runs", ()), run]})

    def record_step(self, metrics: Row, samples: Sequence[Row]) -> None:
        files.append_jsonl(self.path / "samples.jsonl", samples)
        files.append_jsonl(self.path / "metrics.jsonl", [metrics])

    def rewind(self, step: int, lines: Mapping[str, int]) -> None:
        """Drop all that was written after `step`, when the step logs had so many `lines`."""
        self._remove_checkpoints_but([earlier for earlier in self.checkpoint_steps() if earlier <= step])
        for name in STEP_LOGS:
            logs.cut(self.path / name, lines.get(name, 0))
        entries = self.step_evaluations()
        if len(kept := [entry for entry in entries if entry["step"] <= step]) < len(entries):
            self.write_step_evaluations(kept)
        for pattern in ("adapters/step-*", "models/step-*", "eval_steps/*-step*.jsonl", ".blocks/*-step*"):
            for path in self.path.glob(pattern):
                if (number := re.search(r"(\d+)(?:\.jsonl)?$", path.name)) and int(number[1]) > step:
                    files.remove(path)

    def record_evaluation(self, entry: Row, answers: Sequence[Row]) -> Row:
        """Store the answers, and return the evaluation's entry for `write_result`."""
        file = f"eval/{entry['key']}.jsonl"
        self.write_answers(file, answers)
        return {**entry, "file": file}

    def record_step_evaluation(self, step: int, entry: Row, answers: Sequence[Row]) -> None:
        file = f"eval_steps/{entry['key']}-step{step}.jsonl"
        self.write_answers(file, answers)
        entries = [*self.step_evaluations(), {"step": step, **entry, "file": file}]
        self.write_step_evaluations(sorted(entries, key=lambda entry: entry["step"]))

    def write_answers(self, file: str, answers: Sequence[Row]) -> None:
        files.write_jsonl(self.path / file, answers)

    def write_step_evaluations(self, entries: Sequence[Row]) -> None:
        files.write_jsonl(self.path / "eval_steps.jsonl", entries)

    def write_result(self, labels: Row, evaluations: Sequence[Row]) -> None:
        """Write result.json. `evaluations` run from the oldest to the latest."""
        latest = {entry["benchmark"]: {field: entry[field] for field in SCORES} for entry in evaluations}
        self.write_json("result.json", {**labels, "benchmarks": latest, "evaluations": evaluations})

    def tidy(self) -> None:
        """Remove what a finished cell does not need. The blocks of another command's evaluation stay."""
        self.prune_checkpoints(self.checkpoint_steps()[:1])
        for entry in (*self.evaluations().values(), *self.step_evaluations()):
            files.remove(self.unfinished / Path(entry["file"]).stem)
        with suppress(OSError):
            self.unfinished.rmdir()

    def result(self) -> dict[str, Any]:
        """Return result.json, or an empty dict if the cell has none yet."""
        return self.read_json("result.json")

    def provenance(self) -> dict[str, Any]:
        with self._damage_explained("provenance.json"):
            return cleaned_provenance(self.read_json("provenance.json"))

    def config(self) -> dict[str, Any]:
        with self._damage_explained("config.yaml") as file:
            return cleaned_settings(dict(yaml.load(file.read_text(encoding="utf-8"), _SAFE_LOADER)), self.provenance())

    def evaluations(self) -> dict[str, Row]:
        """Return the finished evaluations by key, oldest first."""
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

    def write_json(self, name: str, content: Row) -> None:
        files.write_json(self.path / name, {"format_version": FORMAT_VERSION, **hidden(content)})

    def read_json(self, name: str, tolerant: bool = False) -> dict[str, Any]:
        """Return a file's content, or an empty dict if it is missing or, with `tolerant`, damaged."""
        try:
            with self._damage_explained(name) as file:
                content = dict(json.loads(file.read_bytes()))
                is_newer = content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION
        except FileNotFoundError:
            return {}
        except AblateError:
            if tolerant:
                return {}
            raise
        if is_newer:
            raise NewerFormatError(file)
        return content

    def _read_jsonl(self, name: str) -> list[dict[str, Any]]:
        """Return a file's rows, without a partial last line, which another process may be writing just now."""
        with self._damage_explained(name) as file:
            return [orjson.loads(line) for line in logs.whole_lines(file)[0] if line]

    @contextmanager
    def _damage_explained(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (ValueError, TypeError, yaml.YAMLError) as error:
            raise AblateError(
                f"{self.path / name} is damaged ({error}). Restore it, or move it away: the adapter is kept."
            ) from error


def cell_folders(path: Path) -> list[CellFolder]:
    """Return the cells in an output folder, or the one cell that `path` is."""
    fix = "Give the output_dir of a sweep, or one cell's folder."
    if not path.is_dir():
        raise AblateError(f"There is no folder {path}. {fix}")
    markers = ("state.json", "provenance.json", "result.json")
    cells = [each for each in (path, *sorted(path.iterdir())) if any((each / name).is_file() for name in markers)]
    if not cells:
        raise AblateError(f"{path} holds no cells. {fix}")
    return [CellFolder(cell) for cell in cells]
