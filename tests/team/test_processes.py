"""One cell over two real processes."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from operator import methodcaller

import psutil
import pytest
import torch

from ablate.engines.interface import Request, Sampling
from ablate.errors import AblateError
from ablate.files import read_jsonl
from ablate.models.source import resolve
from ablate.objectives.objective import Objective
from ablate.team.forming import team
from ablate.team.shared import Shared
from ablate.team.worker import Setup
from ablate.training.guard import Guard
from ablate.training.update import Updater
from tests.support import BRIEF, compose, record, relative_difference
from tests.training.batches import REWARDS, gradient, make_groups, make_updater

# Three groups of four, one group of three, and a single sample, which leaves one process with nothing.
BATCHES = [("grpo", REWARDS), ("rgra", [[1.0, 0.0, 0.1]]), ("raft", REWARDS[:1]), ("sft", REWARDS)]


def test_two_processes_give_the_gradient_and_the_samples_of_one(random_models):
    folder = random_models["qwen2"]
    with team(2) as leader:
        for objective, rewards in BATCHES:
            small = "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40", "device=cpu"
            config = compose(f"objective={objective}", "train.updates_per_rollout=2", "engine=native", *small)
            leader.order_all(methodcaller("load", Setup(config, resolve(str(folder), None), longest=0, threads=1)))
            alone, shared, groups = make_updater(folder, config), Shared(leader), make_groups(config, rewards)
            both = Updater(
                leader.worker.policy, Objective(config.objective), config.train, shared, Guard(torch.float32)
            )
            for step in (1, 2):  # the helper must follow the leader's weights as they move
                both.restore({name: tensor.clone() for name, tensor in alone.state().items()})
                (metrics, ours), expected = gradient(both, groups), gradient(alone, groups)
                print(f"{objective}: relative difference {relative_difference(ours, expected[1]):.1e}")
                assert relative_difference(ours, expected[1]) < 1e-5
                assert metrics == pytest.approx(expected[0], rel=1e-4, abs=1e-6)
                alone.update(groups, step, learning_rate=0.01)

        requests = [Request((5, 6, place), (place, 10 + place)) for place in range(3)]
        ours, expected = (engine.generate(requests, Sampling(1.0, 8)) for engine in (shared, leader.worker.engine))
        assert [[each.tokens for each in group] for group in ours] == [[e.tokens for e in group] for group in expected]

        groups[-1][-1] = replace(groups[-1][-1], advantage=float("inf"))
        with pytest.raises(AblateError, match="In process 1 of the cell: The loss at step 1 is not finite"):
            gradient(both, groups)


HALT = """
import os, pathlib, time

def halt(completions, trainer_state):
    if trainer_state.global_step == 2 and (order := pathlib.Path(__file__).with_name("halt")).exists():
        order.write_text(str(os.getpid()))
        order.rename(order.with_name("halted"))
        time.sleep(600)
    return [0.0] * len(completions)
"""
CELL = (*BRIEF, "train.steps=4", "train.prompts_per_step=3", "train.checkpoint_every=1", "device=cpu")
CELL += ("reward.functions=[halt.py:halt]", "wandb.mode=disabled")
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--standalone",
    "--local-addr=127.0.0.1",
)


def killed(tmp_path, command, victim):
    """Kill the leader or the helper in step 3, and wait for all the others to end. Returns the output."""
    (tmp_path / "halt").touch()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path, env=environment, **pipes) as process:
        while not (tmp_path / "halted").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        leader = psutil.Process(int((tmp_path / "halted").read_text()))
        (tmp_path / "halted").unlink()
        everyone = [leader, *psutil.Process(process.pid).children(recursive=True)]
        (helper,) = [each for each in everyone if each != leader and "grading" not in " ".join(each.cmdline())]
        try:
            {"leader": leader, "helper": helper}[victim].send_signal(signal.SIGKILL)
            output = process.communicate(timeout=60)[0]  # all hold the pipe, and the leader would sleep for 600 s
        finally:
            for each in everyone:
                if each.is_running():
                    each.kill()
    assert process.returncode != 0
    return output


def test_killing_one_process_ends_the_other_and_the_cell_resumes_to_the_unbroken_result(ablate, tmp_path):
    (tmp_path / "halt.py").write_text(HALT)
    unbroken = ablate(*CELL, "processes=2").cell.rename(tmp_path / "unbroken")
    command = (*TORCHRUN, "-m", "ablate", *CELL)
    assert "stopped; step 2 of 4 is kept" in killed(tmp_path, command, "helper")
    outcome = ablate(*CELL, "processes=2")
    assert ("resuming after step 2" in outcome.out, "other circumstances" in outcome.err) == (True, False)
    assert record(outcome.cell) == record(unbroken)

    alone = ablate(*CELL, "output_dir=alone").output_dir.with_name("alone") / outcome.cell.name
    for ours, expected in zip(*(read_jsonl(each / "metrics.jsonl") for each in (outcome.cell, alone)), strict=True):
        assert (ours["reward"], ours["grad_norm"]) == (
            expected["reward"],
            pytest.approx(expected["grad_norm"], rel=1e-3),
        )
