"""A cell's run in Weights & Biases. It is a view of the cell's files, and is always written from them."""

import netrc
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from ablate.config.schema import WandbConfig
from ablate.errors import AblateError
from ablate.files import json_sha256, write_text
from ablate.store.folder import SCORES, CellFolder

Mode = Literal["online", "offline", "disabled"]


def choose_mode(asked: str) -> Mode:
    """`auto` follows WANDB_MODE where that turns syncing off, and is otherwise online with a key. Never prompts."""
    wanted = os.environ.get("WANDB_MODE", asked) if asked == "auto" else asked
    if wanted == "disabled":
        return "disabled"
    # The client reads this once, at its first use. Without it even an offline run reports to W&B's servers.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if wanted not in ("offline", "dryrun") and _has_key():
        return "online"
    if asked == "online":
        raise AblateError(
            "wandb.mode=online needs a key, and WANDB_MODE unset. "
            "Run `wandb login` or set WANDB_API_KEY, or use wandb.mode=offline."
        )
    return "offline"


def _has_key() -> bool:
    """Where the client looks for one. Not `wandb.login`, which asks the server even when told not to verify."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        hosts = netrc.netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser()).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    import wandb

    settings = wandb.Settings()
    settings.update_from_system_settings()  # `wandb login --host` stores the server there
    server = urlsplit(os.environ.get("WANDB_BASE_URL") or settings.base_url).netloc
    return server in hosts or "api.wandb.ai" in hosts


@contextmanager
def temporary_files_in(folder: str) -> Iterator[None]:
    """The client removes its own only when Python ends in good order, which a forked or killed process never does."""
    usual, variable = tempfile.tempdir, os.environ.get("TMPDIR")
    tempfile.tempdir = os.environ["TMPDIR"] = folder  # the variable is for the client's service
    try:
        yield
    finally:
        tempfile.tempdir = usual
        del os.environ["TMPDIR"]
        os.environ.update({} if variable is None else {"TMPDIR": variable})


class CellRun:
    """A run that is resumed online has some points already, and gets only the rest. Offline, every start is blank."""

    def __init__(self, folder: CellFolder, config: WandbConfig, mode: Mode) -> None:
        import wandb

        settings = folder.config()
        self._folder, self._online = folder, mode == "online"
        self._run = wandb.init(
            mode=mode,
            id=_run_id(folder),
            resume="allow" if self._online else None,
            dir=folder.path,
            project=config.project,
            entity=config.entity,
            name=folder.path.absolute().name,
            group=settings["sweep_name"],
            job_type=settings["objective"]["name"],
            config=settings,
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=10**6 if self._online else 90,  # the uploader's owner decides how long to wait
                x_disable_stats=not self._online,  # written after the work, they would show an idle machine
            ),
        )
        self.url = self._run.url if self._online else None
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

    def finish(self, exit_code: int) -> None:
        """With the rest of the curves, the samples and the results."""
        import wandb

        folder, content = self._folder, _content(self._folder)
        try:
            self.catch_up()
            # The last one written stays: the latest, except that a quick look never replaces a full evaluation.
            for entry in sorted(folder.evaluations().values(), key=lambda entry: not entry["partial"]):
                figures = {name: entry[name] for name in SCORES}
                figures |= {f"pass@{k}": chance for k, chance in entry.get("pass_at", {}).items()}
                self._run.summary.update({f"eval/{entry['benchmark']}/{name}": each for name, each in figures.items()})
            if samples := folder.samples():
                self._run.log({"samples": wandb.Table(list(samples[0]), [list(row.values()) for row in samples])})
        finally:
            current = Path(self._run.dir).parent
            self._run.finish(exit_code)
        if self._online:
            write_text(folder.path / "wandb" / "uploaded", content)
        # Offline pieces of one run replace each other when synced. This one holds all that the others did.
        for piece in folder.path.glob("wandb/offline-run-*"):
            if piece.name != current.name:
                shutil.rmtree(piece)

    def _log(self, axis: str, step: int, values: dict[str, Any]) -> None:
        if axis not in self._logged:
            self._logged[axis] = self._run.summary.get(axis, 0) if self._run.resumed else 0
        if step > self._logged[axis]:
            self._run.log({**values, axis: step})
            self._logged[axis] = step


def is_uploaded(folder: CellFolder) -> bool:
    """Whether the server has had all that the folder now holds."""
    marker = folder.path / "wandb" / "uploaded"
    return marker.exists() and marker.read_text() == _content(folder)


def _content(folder: CellFolder) -> str:
    return json_sha256([len(folder.metrics()), folder.step_evaluations(), folder.result()])


def _run_id(folder: CellFolder) -> str:
    """Random rather than the cell's hash, because the id of a deleted run can never be used again."""
    file = folder.path / "wandb" / "run-id"
    if not file.exists():
        write_text(file, secrets.token_hex(8))
    return file.read_text().strip()
