"""The runs in Weights & Biases: one for each cell, and one for a sweep's tables. Each is written from its files."""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.config.schema import WandbConfig, labelled
from ablate.store.folder import SCORES, CellFolder
from ablate.store.sweep_folder import SweepFolder
from ablate.system.files import json_sha256, write_text
from ablate.tracking.client import Mode

Folder = CellFolder | SweepFolder


class Run:
    """A W&B run that is written from the files of a folder."""

    def __init__(self, folder: Folder, config: WandbConfig, mode: Mode, settings: Any = None, **labels: Any) -> None:
        import wandb

        self._path, self._online = folder.path, mode == "online"
        self._run = wandb.init(
            mode=mode,
            id=_run_id(folder),
            resume="allow" if self._online else None,
            dir=folder.path,
            project=config.project,
            entity=config.entity,
            config=settings,
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=10**6 if self._online else 90,  # the uploader's owner decides how long to wait
                x_disable_stats=not self._online,  # written after the work, they would show an idle machine
            ),
            **labels,
        )
        self.url = self._run.url if self._online else None

    def catch_up(self) -> None:
        """Send what has been added to the files, while they still grow."""

    def finish(self, exit_code: int) -> None:
        """Send all that is left, and end the run and W&B's service."""
        import wandb

        try:
            content = self._send_the_rest()
        finally:
            current = Path(self._run.dir).parent
            self._run.finish(exit_code)
        with suppress(SystemExit):  # its way to say that the service ended badly, after the run was written
            wandb.teardown()
        if self._online:
            write_text(self._path / "wandb" / "uploaded", content)
        # Offline pieces of one run replace each other when synced. This one holds all that the others did.
        for piece in self._path.glob("wandb/offline-run-*"):
            if piece.name != current.name:
                shutil.rmtree(piece)

    def _send_the_rest(self) -> str:
        """Send what the run still lacks, and return a hash of all that it then holds."""
        raise NotImplementedError


class CellRun(Run):
    """A cell's run. Resumed online, it gets only the points that it lacks. Offline, every start is blank."""

    def __init__(self, folder: CellFolder, config: WandbConfig, mode: Mode) -> None:
        settings = folder.config()
        name, group = folder.path.absolute().name, settings["sweep_name"]
        job_type = labelled(settings["objective"]["name"], settings.get("label"))
        super().__init__(folder, config, mode, name=name, group=group, job_type=job_type, settings=settings)
        self._folder = folder
        # W&B drops points whose own step goes backwards, so each curve has an axis of ours.
        self._run.define_metric("*", step_metric="step")
        self._logged: dict[str, int] = {}  # by axis, the last step that the run has

    def catch_up(self) -> None:
        for metrics in self._folder.metrics():
            self._log("step", metrics["step"], {name: value for name, value in metrics.items() if value is not None})
        for entry in self._folder.step_evaluations():
            curve = f"eval_steps/{entry['benchmark']}"
            if f"{curve}_step" not in self._logged:
                self._run.define_metric(curve, step_metric=f"{curve}_step")
                self._run.define_metric(f"{curve}_step", hidden=True)
            self._log(f"{curve}_step", entry["step"], {curve: entry["accuracy"]})

    def _send_the_rest(self) -> str:
        import wandb

        folder, content = self._folder, _content(self._folder)
        self.catch_up()
        # The last one written stays: the latest, except that a quick look never replaces a full evaluation.
        for entry in sorted(folder.evaluations().values(), key=lambda entry: not entry["partial"]):
            figures = {name: entry[name] for name in SCORES}
            figures |= {f"pass@{k}": chance for k, chance in entry.get("pass_at", {}).items()}
            self._run.summary.update({f"eval/{entry['benchmark']}/{name}": each for name, each in figures.items()})
        if samples := folder.samples():
            columns = list(dict.fromkeys(name for row in samples for name in row))
            rows = [list(map(row.get, columns)) for row in samples]
            self._run.log({"samples": wandb.Table(list(columns), rows, allow_mixed_types=True)})
        return content

    def _log(self, axis: str, step: int, values: dict[str, Any]) -> None:
        if axis not in self._logged:
            self._logged[axis] = self._run.summary.get(axis, 0) if self._run.resumed else 0
        if step > self._logged[axis]:
            self._run.log({**values, axis: step})
            self._logged[axis] = step


class TablesRun(Run):
    """The run that holds a sweep's tables."""

    def __init__(self, folder: SweepFolder, config: WandbConfig, mode: Mode) -> None:
        super().__init__(folder, config, mode, name=folder.run_name, group=folder.path.name, job_type="tables")
        self._tables = folder.summary()["tables"]

    def _send_the_rest(self) -> str:
        import wandb

        for name, (columns, rows) in self._tables.items():
            self._run.log({f"tables/{name}": wandb.Table(columns, rows, allow_mixed_types=True)})
        return json_sha256(self._tables)


def open_run(folder: Folder, config: WandbConfig, mode: Mode) -> Run:
    return CellRun(folder, config, mode) if isinstance(folder, CellFolder) else TablesRun(folder, config, mode)


def is_uploaded(folder: Folder) -> bool:
    """Return whether the server has had all that the folder now holds."""
    marker = folder.path / "wandb" / "uploaded"
    return marker.exists() and marker.read_text() == _content(folder)


def _content(folder: Folder) -> str:
    if isinstance(folder, SweepFolder):
        return json_sha256(folder.summary()["tables"])
    return json_sha256([len(folder.metrics()), folder.step_evaluations(), folder.result()])


def _run_id(folder: Folder) -> str:
    """Return the folder's run id. It is random, because the id of a deleted run can never be used again."""
    file = folder.path / "wandb" / "run-id"
    if not file.exists():
        write_text(file, secrets.token_hex(8))
    return file.read_text().strip()
