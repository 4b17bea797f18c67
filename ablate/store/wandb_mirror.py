"""A cell's run in Weights & Biases. It is a view of the cell's files, and can be rebuilt from them."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ablate.config.schema import WandbConfig
from ablate.errors import AblateError, first_line
from ablate.files import write_text
from ablate.progress import say, warn
from ablate.store.folder import SCORES, CellFolder

if TYPE_CHECKING:
    import wandb

Mode = Literal["online", "offline", "disabled"]


@cache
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
    import wandb

    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise AblateError(f"W&B refuses the key: {first_line(error)}. Fix it, or use wandb.mode=offline.") from error


@dataclass(frozen=True)
class RunLabels:
    group: str | None
    job_type: str
    config: dict[str, Any]


class Mirror:
    def __init__(self, run: "wandb.Run | None") -> None:
        self._run = run
        # A run that is resumed online has its first steps already. Offline, every start is a blank run.
        self._logged_up_to = run.summary.get("step", 0) if run and run.resumed else 0

    def log_step(self, metrics: Mapping[str, Any], evaluations: Sequence[Mapping[str, Any]]) -> None:
        """Of `evaluations`, those of this step count."""
        if self._run and metrics["step"] > self._logged_up_to:
            now = [entry for entry in evaluations if entry["step"] == metrics["step"]]
            accuracies = {f"eval_steps/{entry['benchmark']}": entry["accuracy"] for entry in now}
            self._run.log({name: value for name, value in metrics.items() if value is not None} | accuracies)


@contextmanager
def mirror(folder: CellFolder, config: WandbConfig, labels: RunLabels) -> Iterator[Mirror]:
    """Open the cell's run with the steps so far in it. Leaving the block adds the samples and the results."""
    mode = choose_mode(config.mode)
    if mode == "disabled":
        yield Mirror(None)
        return
    earlier = list(folder.path.glob("wandb/offline-run-*"))
    run = _open(folder, config, labels, mode)
    current, exit_code = Path(run.dir).parent.name, 1
    try:  # not `with run`, which prints a traceback for every error and for Ctrl-C
        # W&B drops points whose own step goes backwards, so the curves use ours.
        run.define_metric("*", step_metric="step")
        view, evaluations = Mirror(run), folder.step_evaluations()
        for metrics in folder.metrics():
            view.log_step(metrics, evaluations)
        yield view
        exit_code = 0
    finally:
        try:
            _log_samples_and_results(run, folder)
        finally:
            run.finish(exit_code)
    # Offline pieces of one run replace each other when synced. This one holds all that the others did.
    for piece in earlier:
        if piece.name != current:
            shutil.rmtree(piece)


def _open(folder: CellFolder, config: WandbConfig, labels: RunLabels, mode: Mode) -> "wandb.Run":
    import wandb

    try:
        run = wandb.init(
            mode=mode,
            id=_run_id(folder),
            resume="allow" if mode == "online" else None,
            dir=folder.path,
            project=config.project,
            entity=config.entity,
            name=folder.path.name,
            group=labels.group,
            job_type=labels.job_type,
            config=labels.config,
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        if mode != "online":
            raise AblateError(
                f"W&B cannot start: {first_line(error)}. Fix that, or use wandb.mode=disabled."
            ) from error
        warn(f"W&B cannot be reached ({first_line(error)}). Logging offline instead.")
        wandb.teardown()  # the failed attempt still holds the run's id
        return _open(folder, config, labels, "offline")
    if mode == "online":
        say(f"  W&B: {run.url}")
    return run


def _run_id(folder: CellFolder) -> str:
    """Random rather than the cell's hash, because the id of a deleted run can never be used again."""
    file = folder.path / "wandb" / "run-id"
    if not file.exists():
        write_text(file, secrets.token_hex(8))
    return file.read_text().strip()


def _log_samples_and_results(run: "wandb.Run", folder: CellFolder) -> None:
    import wandb

    if samples := folder.samples():
        run.log({"samples": wandb.Table(columns=list(samples[0]), data=[list(row.values()) for row in samples])})
    # The last one written stays: the latest, except that a quick look never replaces a full evaluation.
    for entry in sorted(folder.evaluations().values(), key=lambda entry: not entry["partial"]):
        figures = {name: entry[name] for name in SCORES}
        figures |= {f"pass@{k}": chance for k, chance in entry.get("pass_at", {}).items()}
        run.summary.update({f"eval/{entry['benchmark']}/{name}": value for name, value in figures.items()})
