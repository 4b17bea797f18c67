"""A cell's event file for TensorBoard. It is written from the cell's files, and begun anew where those were rewound."""

import json
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, groupby
from typing import Any

from ablate.store.folder import CellFolder, Row
from ablate.system import files
from ablate.system.claims import check_owner
from ablate.system.errors import AblateError, first_line
from ablate.system.progress import warn
from ablate.tracking.records import TRAINING_AXIS, cell_points, final_scores

FOLDER = "tensorboard"
POLL_SECONDS = 5

Scalars = dict[tuple[str, int], float]  # by tag and step


def check_installed() -> None:
    try:
        import tensorboard.summary.writer.record_writer  # noqa: F401
    except ImportError as error:
        fix = "Run `pip install '.[tensorboard]'` in ablate's folder."
        raise AblateError(f"tensorboard=true needs TensorBoard ({first_line(error)}). {fix}") from error


@contextmanager
def events_written(folder: CellFolder) -> Iterator[None]:
    """Keep the event file up to date while the block writes the cell's files. A failure of that is only a warning."""
    event_file, has_ended = EventFile(folder), threading.Event()

    def follow() -> None:
        while not has_ended.wait(POLL_SECONDS):
            with suppress(Exception):  # the last write reports it, if it lasts
                event_file.catch_up()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        has_ended.set()
        follower.join()
        try:
            event_file.finish()
        except Exception as error:
            warn(f"TensorBoard's file was not written: {first_line(error)}. The same command writes it again.")


def write_events(folder: CellFolder) -> None:
    """Write the event file of a cell whose files are complete."""
    with events_written(folder):
        pass


class EventFile:
    """The one event file of a cell. That of any earlier process is replaced, so each step is there once."""

    def __init__(self, folder: CellFolder) -> None:
        self._folder, self._path = folder, folder.path / FOLDER
        self._written: Scalars | None = None  # None until a file is begun, and after a write that may be partial
        self._times: list[float] = []  # at which each step ended, from step 0

    def catch_up(self) -> None:
        """Add the new steps. If one that was written has been dropped or taken again, begin a new file."""
        scalars, written = self._scalars(), self._written
        self._written = None
        if written is None or any(scalars.get(point) != value for point, value in written.items()):
            self._begin()
            written = {}
        new = sorted((point for point in scalars if point not in written), key=lambda point: point[1])
        self._append(
            self._event(step, [{"tag": tag, "simple_value": scalars[tag, step]} for tag, _ in points])
            for step, points in groupby(new, key=lambda point: point[1])
        )
        self._written = scalars

    def finish(self) -> None:
        """Add all that is left, with the final scores and the logged samples."""
        self.catch_up()
        scores = [{"tag": tag, "simple_value": float(value)} for tag, value in final_scores(self._folder).items()]
        self._append([self._event(len(self._times) - 1, scores)] if scores else [])
        by_step = groupby(self._folder.samples(), key=lambda row: row["step"])
        self._append(self._event(step, [_text("samples", rows)]) for step, rows in by_step)

    def _scalars(self) -> Scalars:
        points = cell_points(self._folder)
        seconds = [values.get("seconds", 0) for (axis, _), values in points.items() if axis == TRAINING_AXIS]
        # The records hold no time of day, so the steps follow one another from the cell's start without a pause.
        self._times = list(accumulate(seconds, initial=(self._folder.path / "config.yaml").stat().st_mtime))
        return {
            (f"train/{name}" if axis == TRAINING_AXIS else name, step): float(value)
            for (axis, step), values in points.items()
            for name, value in values.items()
            if name != "step" and isinstance(value, int | float)
        }

    def _begin(self) -> None:
        """Start a file with a later name. A TensorBoard that is running then drops the steps that it had read."""
        for earlier in self._path.glob("events.out.tfevents.*"):
            files.remove(earlier)
        self._file = self._path / f"events.out.tfevents.{time.time_ns()}.ablate"
        self._append([{"wall_time": self._times[0], "file_version": "brain.Event:2"}])

    def _event(self, step: int, values: list[dict[str, Any]]) -> dict[str, Any]:
        return {"wall_time": self._times[min(step, len(self._times) - 1)], "step": step, "summary": {"value": values}}

    def _append(self, events: Iterable[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        check_owner(self._file)
        self._path.mkdir(exist_ok=True)
        with self._file.open("ab") as stream:
            writer = RecordWriter(stream)
            for event in events:
                writer.write(Event(**event).SerializeToString())


def _text(tag: str, rows: Iterable[Row]) -> dict[str, Any]:
    """Return samples as a value for TensorBoard's tab of texts. That reads Markdown, so all is set as code."""
    samples = "\n\n".join("\n".join(map(_field, row.items())) for row in rows)
    code = textwrap.indent("\n".join(samples.splitlines()), "    ", predicate=lambda line: True)
    tensor = {"dtype": "DT_STRING", "string_val": [code.encode(errors="replace")]}
    return {"tag": tag, "metadata": {"plugin_data": {"plugin_name": "text"}}, "tensor": tensor}


def _field(field: tuple[str, Any]) -> str:
    name, value = field
    return f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)}"
