"""What a question leaves in the output folder: a record for `status`, and its answer, which is never overwritten."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from ablate.store import lock
from ablate.store.folder import FORMAT_VERSION, CellFolder
from ablate.system import files

ANSWERS = "questions"
RECORDS = ".questions"
TUNING = "tuning"  # the folder of the cells that a report leaves out


@dataclass(frozen=True)
class QuestionState:
    """The content of a question's record."""

    name: str
    command: str
    state: str = "running"  # or interrupted, failed or done
    cells: list[str] = field(default_factory=list)  # that it has asked for so far, relative to the output folder
    pinned: dict[str, Any] = field(default_factory=dict)  # what it goes on with if it is interrupted


class QuestionRecord:
    """The record of a question that this process is running."""

    def __init__(self, output_dir: Path, name: str, command: str) -> None:
        self._output_dir, self._state = output_dir, QuestionState(name, command)
        self._folder = output_dir / RECORDS / files.json_sha256([name, command])[:16]

    def pin(self, name: str, value: Any) -> Any:
        """Return what an unfinished run of this question pinned under that name, or else `value`, and keep it."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            value = json.loads((self._folder / "question.json").read_bytes())["pinned"][name]
        self._state = replace(self._state, pinned={**self._state.pinned, name: value})
        return value

    @contextmanager
    def running(self) -> Iterator[None]:
        """Own the record for the block, and note how the block ends."""
        with lock.locked(self._folder, wait=True):
            self._update()
            try:
                yield
            except Exception:
                with suppress(OSError):  # the disk may be full
                    self._update(state="failed")
                raise
            self._update(state="done", pinned={})

    def add_cells(self, folders: Iterable[CellFolder]) -> None:
        names = [folder.path.relative_to(self._output_dir).as_posix() for folder in folders]
        self._update(cells=list(dict.fromkeys([*self._state.cells, *names])))

    def _update(self, **changes: Any) -> None:
        self._state = replace(self._state, **changes)
        files.write_json(self._folder / "question.json", {"format_version": FORMAT_VERSION, **asdict(self._state)})


def read_questions(output_dir: Path) -> list[QuestionState]:
    """Return the questions that were asked in this folder. A damaged record is left out."""
    questions = []
    for file in output_dir.glob(f"{RECORDS}/*/question.json"):
        is_owned = lock.is_locked(file.parent)  # first, since it may end just now
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(file.read_bytes())
            state = "interrupted" if stored["state"] == "running" and not is_owned else stored["state"]
            questions.append(QuestionState(stored["name"], stored["command"], state, list(stored["cells"])))
    return sorted(questions, key=lambda question: (question.name, question.command))


def read_answers(output_dir: Path) -> dict[Path, dict[str, Any]]:
    """Return the stored answers by their folders, the latest first. A damaged one is left out."""
    written = sorted(output_dir.glob(f"{ANSWERS}/*/answer.json"), key=lambda file: -file.stat().st_mtime_ns)
    answers = {file.parent: _read_answer(file.parent) for file in written}
    return {folder: answer for folder, answer in answers.items() if answer}


def _read_answer(folder: Path) -> dict[str, Any]:
    """Return the answer.json in a folder, or an empty dict if it is missing or damaged."""
    try:
        return dict(json.loads((folder / "answer.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_answer(output_dir: Path, name: str, data: Mapping[str, Any], others: Mapping[str, bytes]) -> Path | None:
    """Write answer.json and the `others` by their names. Return where another answer of this name was moved, if any."""
    folder, moved = output_dir / ANSWERS / name, None
    content = json.loads(json.dumps({"format_version": FORMAT_VERSION, **data}))
    with lock.locked(output_dir / RECORDS / "answers", wait=True):
        if (folder / "answer.json").exists() and _read_answer(folder) != content:
            places = (folder.with_name(f"{folder.name}-earlier-{number}") for number in count(1))
            moved = folder.rename(next(place for place in places if not place.exists()))
        files.remove_drafts(folder)
        files.write_json(folder / "answer.json", content)  # first, since it says whose the other files are
        for file_name, file_content in others.items():
            with files.atomic_write(folder / file_name) as draft:
                draft.write_bytes(file_content)
    return moved
