"""The runs in Weights & Biases: one for each cell, and one for a sweep's tables. Each is written from its files."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.config.schema import WandbConfig, labelled, staged_name
from ablate.store import logs
from ablate.store.folder import CellFolder
from ablate.store.sweep_folder import SweepFolder
from ablate.store.training_names import training_name
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.tracking.client import Mode, apart_from_other_runs, without_command_line
from ablate.tracking.records import cell_points, final_scores
from ablate.tracking.server import (
    FIRST_ID,
    SEAL,
    SUPERSEDED,
    VARIANT,
    Ending,
    Folder,
    Project,
    Server,
    content,
    first_run_id,
    new_run_id,
    values_hash,
)

LONGEST = {"job_type": 64, "group": 128, "name": 128}  # characters that the server takes
READ_BACK_WAITS = (0, 1, 2, 4)  # seconds. The server may take a moment to show what it has accepted
READ_SECONDS = 60


class Run:
    """A W&B run that is written from the files of a folder."""

    def __init__(self, folder: Folder, config: WandbConfig, mode: Mode, settings: Any = None, **labels: Any) -> None:
        self._folder, self._config, self._online = folder, config, mode == "online"
        labels = {key: text and _fitted(text, LONGEST[key]) for key, text in labels.items()}
        identifier, self._rows = first_run_id(folder), 0
        settings = {**(settings or {}), FIRST_ID: identifier}
        if self._online and any(folder.path.glob("wandb/run-*/")):  # it has been online before
            server = Server(READ_SECONDS)
            identifier, self._rows = server.resume_point(folder, server.project(config.entity, config.project))
        self._run = run = _start(folder, config, mode, id=identifier, config=settings, **labels)
        self.url = run.url if self._online else None
        self._sent: dict[str, str] = {}  # the run's points, by their axis and step: a hash of the values, if known
        if self._online:
            self._project = Project(run.settings.base_url, run.entity, run.project)
            # The server says how many rows it has, and this file what each of them was. The run's summary could be
            # behind them after a kill.
            self._journal = folder.path / "wandb" / f"sent-{json_sha256([str(self._project), run.id])[:8]}.txt"
            logs.cut(self._journal, self._rows)
            lines = [line.decode() for line in logs.whole_lines(self._journal)[0]]
            for line in lines:
                point, _, sent_hash = line.partition("\t")
                self._sent[point] = sent_hash
            self._is_journal_whole = len(lines) == self._rows

    def catch_up(self) -> None:
        """Send what has been added to the files, while they still grow."""

    def finish(self, ending: Ending) -> None:
        """Send all that is left, and end the run and W&B's service. Online, raise unless the server then has it."""
        import wandb

        if self._online and ending != "preempted" and self._holds_abandoned_values():
            self._set_aside()
            successor = open_run(self._folder, self._config, "online")
            self.url = successor.url
            successor.finish(ending)
            return
        current = Path(self._run.dir).parent
        try:
            if ending == "preempted":
                self._run.mark_preempting()
            self._send_the_rest()
            # As the last row, so that the number of rows shows that all before it has arrived.
            self._log({SEAL: f"{content(self._folder, ending)} {self._rows + 1}"}, SEAL)
        finally:
            self._run.finish(int(ending != "done"))
        if self._online:
            self._read_back()
        with suppress(SystemExit):  # its way to say that the service ended badly, after the run was written
            wandb.teardown()
        # Offline pieces of one run replace each other when synced. This one holds all that the others did.
        for piece in self._folder.path.glob("wandb/offline-run-*"):
            if piece.name != current.name:
                shutil.rmtree(piece)

    def _send_the_rest(self) -> None:
        raise NotImplementedError

    def _holds_abandoned_values(self) -> bool:
        return False

    def _set_aside(self) -> None:
        """Move the run out of its sweep's group, and leave the folder without one. W&B cannot change a sent row."""
        identifier, name = self._run.id, _fitted(f"{self._run.name}-{SUPERSEDED}", LONGEST["name"])
        self._run.finish(1)
        labels = {"name": name, "group": SUPERSEDED, "job_type": SUPERSEDED}
        _start(self._folder, self._config, "online", id=identifier, **labels).finish(1)
        new_run_id(self._folder, self._project)

    def _log(self, values: dict[str, Any], point: str, sent_hash: str = "") -> None:
        if self._online:
            with self._journal.open("a") as stream:
                stream.write(f"{point}\t{sent_hash}\n")
        self._run.log(values)
        self._sent[point] = sent_hash
        self._rows += 1

    def _read_back(self) -> None:
        server = Server(READ_SECONDS)
        for seconds in READ_BACK_WAITS:
            time.sleep(seconds)
            if server.rows_held(self._folder, self._project) >= self._rows:
                return
        raise AblateError("the server does not hold all that it was sent, perhaps for lack of rights or of quota")


class CellRun(Run):
    """A cell's run. Resumed online, it gets only the points that it lacks. Offline, every start is blank."""

    def __init__(self, folder: CellFolder, config: WandbConfig, mode: Mode) -> None:
        settings = run_config(folder)
        name, group = folder.path.absolute().name, settings["sweep_name"]
        identity = folder.provenance().get("identity", {})
        settings[VARIANT] = json_sha256({key: value for key, value in identity.items() if key != "seed"})[:8]
        job_type = labelled(settings["objective"]["name"], settings.get("label"))
        super().__init__(folder, config, mode, name=name, group=group, job_type=job_type, settings=settings)
        self._cell, self._axes = folder, {"step"}
        # W&B drops points whose own step goes backwards, so each curve has an axis of ours.
        self._run.define_metric("*", step_metric="step")
        if self._online and not self._is_journal_whole:
            self._rebuild_journal()

    def catch_up(self) -> None:
        for (axis, step), values in cell_points(self._cell).items():
            if axis not in self._axes:
                self._axes.add(axis)
                self._run.define_metric(axis.removesuffix("_step"), step_metric=axis)
                self._run.define_metric(axis, hidden=True)
            if (point := f"{axis} {step}") not in self._sent:
                self._log({**values, axis: step}, point, values_hash(values))

    def _send_the_rest(self) -> None:
        import wandb

        self.catch_up()
        self._run.summary.update(final_scores(self._cell))
        if samples := self._cell.samples():
            columns = list(dict.fromkeys(name for row in samples for name in row))
            rows = [list(map(row.get, columns)) for row in samples]
            self._log({"samples": wandb.Table(list(columns), rows, allow_mixed_types=True)}, "samples")

    def _holds_abandoned_values(self) -> bool:
        """Return whether a step was sent and then taken again with another result, as after a kill on a GPU."""
        current = {f"{axis} {step}": values_hash(values) for (axis, step), values in cell_points(self._cell).items()}
        return any(sent_hash and sent_hash != current.get(point) for point, sent_hash in self._sent.items())

    def _rebuild_journal(self) -> None:
        """Write a missing or incomplete journal again, from the last step on each axis that the run's summary has."""
        known = [f"{axis} {step}" for axis, step in cell_points(self._cell) if step <= self._run.summary.get(axis, -1)]
        self._sent = dict.fromkeys(known, "")
        self._journal.write_text("".join(f"{line}\n" for line in [*known, *["-"] * self._rows][: self._rows]))


class TablesRun(Run):
    """The run that holds a sweep's tables."""

    def __init__(self, folder: SweepFolder, config: WandbConfig, mode: Mode) -> None:
        super().__init__(folder, config, mode, name=folder.run_name, group=folder.path.name, job_type="tables")
        self._tables = folder.summary()["tables"]

    def _send_the_rest(self) -> None:
        import wandb

        for name, (columns, rows) in self._tables.items():
            self._log({f"tables/{name}": wandb.Table(columns, rows, allow_mixed_types=True)}, name)


def run_config(folder: CellFolder) -> dict[str, Any]:
    """Return a cell's config for W&B. Its `objective.name` is that of the whole run, since views group by it."""
    config = folder.config()
    objectives = staged_name(config["objective"]["name"], config.get("then"))
    name = training_name(objectives, folder.provenance().get("identity", {}))
    return config | {"objective": config["objective"] | {"name": name}}


def open_run(folder: Folder, config: WandbConfig, mode: Mode) -> Run:
    return CellRun(folder, config, mode) if isinstance(folder, CellFolder) else TablesRun(folder, config, mode)


def _start(folder: Folder, where: WandbConfig, mode: Mode, **facts: Any) -> Any:
    """Start or resume a run."""
    import wandb

    is_online = mode == "online"
    settings = wandb.Settings(
        silent=True,
        console="off",
        init_timeout=10**6 if is_online else 90,  # the uploader's owner decides how long to wait
        disable_git=True,  # the client would record the remote's address, and with it any token
        save_code=False,
        x_disable_stats=not is_online,  # written after the work, they would show an idle machine
    )
    place: dict[str, Any] = {"dir": folder.path, "project": where.project, "entity": where.entity}
    with apart_from_other_runs(), without_command_line():
        return wandb.init(mode=mode, resume="allow" if is_online else None, settings=settings, **place, **facts)


def _fitted(text: str, limit: int) -> str:
    """Return a label of at most `limit` characters. One that is cut ends in its hash, so that two stay apart."""
    return text if len(text) <= limit else f"{text[: limit - 9]}-{json_sha256(text)[:8]}"
