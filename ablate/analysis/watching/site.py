"""What `watch` has to show. It looks at the folder only when a page asks, so it does nothing while none is open."""

import gzip
import hashlib
import threading
import time
from pathlib import Path

from ablate.analysis.page.blocks import packed
from ablate.analysis.page.runs import completions_of_step, metrics_block
from ablate.analysis.reading.cells import without_path
from ablate.analysis.watching import builder, progress
from ablate.analysis.watching.builder import Built
from ablate.store.folder import CellFolder
from ablate.store.questions import ANSWERS, read_questions
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.subprocess import Subprocess

# After a build, the next waits so many times as long as that took.
REST_FOR_NEW_RESULTS, REST_FOR_NEW_STEPS = 1, 9


class Site:
    """The page and its blocks of data. States and steps are read at once, and the findings are built apart."""

    def __init__(self, output_dir: Path) -> None:
        """Build the first page, or raise."""
        self._output_dir, self._lock = output_dir, threading.Lock()
        self._cells = progress.scan(output_dir, {})
        self._builder = Subprocess("The page's builder", builder.__name__)
        self._built_from = self._versions()
        self._html, self._blocks, self._block_versions = b"", dict[str, bytes](), dict[str, str]()
        self._page_version, self._build_error = "", ""
        self._is_building, self._build_seconds, self._build_ended = True, 0.0, 0.0
        self._build()
        if self._build_error:
            self.close()
            raise AblateError(f"The page cannot be built: {self._build_error}")

    def close(self) -> None:
        self._builder.stop()

    def page(self) -> bytes:
        """Return the HTML, compressed with gzip."""
        return self._html

    def block(self, name: str, step: int) -> bytes | None:
        """Return a block, or None if there is none of that name. A name is only looked up, and never is a path."""
        if name == "state":
            return self._state()
        kind, _, run = name.partition("/")
        cell = self._cells.get(run)
        if cell and kind == "metrics":
            return _metrics(cell.folder)
        if cell and kind == "completions":
            return completions_of_step(cell.folder, step)
        return self._blocks.get(name)

    def _state(self) -> bytes:
        """Return where everything stands, with the version of each block, and start a build if one is due."""
        with self._lock:
            cells = self._cells = progress.scan(self._output_dir, self._cells)
            self._build_if_due()
            versions = self._block_versions | {f"metrics/{name}": cell.steps_version for name, cell in cells.items()}
            state = {"page": self._page_version, "versions": versions, "error": self._build_error}
        questions = list(map(progress.question_summary, read_questions(self._output_dir)))
        return packed(state | {"cells": progress.as_rows(cells), "summary": [progress.summary(cells), *questions]})

    def _versions(self) -> tuple[object, object]:
        """Return what changes with the folder's results, and what changes with its steps."""
        results = {name: (cell.status.state, cell.results_version) for name, cell in self._cells.items()}
        answers = progress.version_of(*sorted(self._output_dir.glob(f"{ANSWERS}/*/answer.json")))
        return (results, answers), {name: cell.steps_version for name, cell in self._cells.items()}

    def _build_if_due(self) -> None:
        versions = self._versions()
        is_retry = bool(self._build_error) and not self._builder.has_ended()
        if self._is_building or (versions == self._built_from and not is_retry):
            return
        rest = REST_FOR_NEW_STEPS if versions[0] == self._built_from[0] else REST_FOR_NEW_RESULTS
        if time.monotonic() - self._build_ended >= rest * self._build_seconds:
            self._is_building, self._built_from = True, versions
            threading.Thread(target=self._build, daemon=True).start()

    def _build(self) -> None:
        """Have the page built. If that fails, the last one stays, and says so."""
        started = time.monotonic()
        try:
            self._builder.send(self._output_dir)
            built: Built | str = self._builder.receive()
        except LostProcessError as error:
            built = f"{error} Start watch again."
        with self._lock:
            if isinstance(built, Built):
                self._html, self._page_version = gzip.compress(built.html, compresslevel=1), _hash(built.html)
                self._blocks = built.blocks
                self._block_versions = {name: _hash(block) for name, block in built.blocks.items()}
            self._build_error = built if isinstance(built, str) else ""
            self._is_building, self._build_ended = False, time.monotonic()
            self._build_seconds = self._build_ended - started


def _metrics(folder: CellFolder) -> bytes:
    try:
        return metrics_block(folder.metrics())
    except (AblateError, OSError) as error:
        return metrics_block([], error=without_path(error, folder))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
