"""Hydra's callbacks, for each way in which a command reaches its cells."""

import sys

import pytest
from hydra.experimental.callback import Callback

from ablate.cell import run
from ablate.sweep import preflight
from ablate.sweep.launchers import local
from ablate.sweep.launchers.in_process import InProcessLauncher
from tests.support import BRIEF


class Events(Callback):
    def on_run_start(self, config, **_):
        print("event: run starts", file=sys.stderr)

    def on_run_end(self, config, **_):
        print("event: run ends", file=sys.stderr)

    def on_multirun_start(self, config, **_):
        print("event: sweep starts", file=sys.stderr)

    def on_multirun_end(self, config, **_):
        print("event: sweep ends", file=sys.stderr)

    def on_job_start(self, config, **_):
        print(f"event: {config.seed} starts", file=sys.stderr)

    def on_job_end(self, config, job_return, **_):
        print(f"event: {config.seed} {job_return.status.name}", file=sys.stderr)


@pytest.fixture
def events(ablate, monkeypatch):
    """Run a command whose cells do nothing, and fail with seed 9. Return its outcome and what a callback was told."""
    monkeypatch.setattr(preflight, "check", lambda plans: None)
    monkeypatch.setattr(run, "run_cell", lambda plan, **_: "failed" if plan.config.seed == 9 else "done")
    monkeypatch.setattr(local, "LocalLauncher", lambda workers: InProcessLauncher(None))

    def told(*arguments):
        outcome = ablate(*BRIEF, f"+hydra.callbacks.events._target_={__name__}.Events", *arguments)
        lines = [line.removeprefix("event: ") for line in outcome.err.splitlines() if line.startswith("event: ")]
        return outcome, lines

    return told


@pytest.mark.parametrize("setting", ["hydra/launcher=ablate", "hydra/launcher=basic", "hydra.sweeper.max_batch_size=1"])
def test_callbacks_hear_of_a_sweep_and_of_each_job_once(events, setting):
    outcome, told = events("-m", "seed=0,1", setting)
    assert outcome.code == 0, outcome.err
    assert told == ["sweep starts", "0 starts", "0 COMPLETED", "1 starts", "1 COMPLETED", "sweep ends"]
    assert list(outcome.output_dir.rglob("multirun.yaml")) == []


def test_callbacks_hear_of_one_cell_that_fails_and_hydra_adds_no_heading(events):
    outcome, told = events("seed=9")
    assert outcome.code == 1
    assert told == ["run starts", "9 starts", "9 FAILED", "run ends"]
    assert "1 of 1 cells failed" in outcome.err
    assert "overrides" not in outcome.err
