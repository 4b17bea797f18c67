"""`make test-slurm`. The file's name keeps it out of `make test`."""

import json
import subprocess
import sys

from tests.slurm.cluster import cluster, slurm, wait_for
from tests.support import QUICK, record

PAUSE = """
import os, pathlib, time

def pause(completions, trainer_state):
    order = pathlib.Path(__file__).with_name(f"pause-{trainer_state.global_step + 1}")
    if order.exists():
        order.write_text(os.environ["SLURM_JOB_ID"])
        order.rename(order.with_name("paused"))
        time.sleep(600)
    return [0.0] * len(completions)
"""
# With no checkpoints by steps, only the signal can save a step.
SWEEP = (
    *QUICK,
    "objective=grpo,sft",
    "train.steps=7",
    "processes=2",
    "train.checkpoint_every=null",
    "reward.functions=[pause.py:pause]",
)
SMALL = (
    "hydra/launcher=slurm",
    *(f"hydra.launcher.{key}" for key in ("gpus_per_node=null", "cpus_per_task=1", "mem_gb=2")),
)


def requeue_by_hand(job):
    slurm("scontrol", "requeue", job)


def preempt(job):
    slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")


def reach_the_time_limit(job):
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=3")


def test_a_cell_that_is_requeued_preempted_and_timed_out_ends_like_an_unbroken_one(ablate, tmp_path, monkeypatch):
    (tmp_path / "pause.py").write_text(PAUSE)
    assert ablate("-m", *SWEEP, "output_dir=unbroken").code == 0
    blows = {2: requeue_by_hand, 4: preempt, 6: reach_the_time_limit}
    for step in blows:
        (tmp_path / f"pause-{step}").touch()

    with cluster(monkeypatch):
        command = [sys.executable, "-m", "ablate", "-m", *SWEEP, *SMALL]
        sweep = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            for restarts, blow in enumerate(blows.values(), 1):
                wait_for(lambda: (tmp_path / "paused").exists() or sweep.poll() is not None)
                job = (tmp_path / "paused").read_text()
                (tmp_path / "paused").unlink()
                blow(job)
                wait_for(lambda job=job, sign=f"Restarts={restarts}": sign in slurm("scontrol", "show", "job", job))
                slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
            output = sweep.communicate(timeout=600)[0]
        finally:
            sweep.kill()

    assert (sweep.returncode, "Accuracy in percent" in output) == (0, True)
    grpo, sft = sorted(tmp_path.glob("outputs/tiny-*"))
    assert [record(cell) == record(tmp_path / "unbroken" / cell.name) for cell in (grpo, sft)] == [True, True]
    assert len(json.loads((grpo / "provenance.json").read_text())["runs"]) == 4
    logs = "".join(file.read_text() for file in tmp_path.glob("outputs/.hydra/.submitit/*/*.out"))
    assert [f"resuming after step {step - 1}" in logs for step in blows] == [True] * 3
    assert "Caught signal SIGUSR2" in logs
