"""One cell over two real processes."""

from dataclasses import replace
from operator import methodcaller

import pytest
import torch

from ablate.cell import equipment
from ablate.engines.interface import Request, Sampling
from ablate.models import tiny
from ablate.models.source import resolve
from ablate.objectives.objective import Objective
from ablate.system.errors import AblateError
from ablate.system.files import read_jsonl
from ablate.team.forming import team
from ablate.team.shared import Shared
from ablate.team.worker import Setup
from ablate.training.logprob_mismatch import Guard
from ablate.training.update import Updater
from tests.support import BRIEF, compose, relative_difference
from tests.training.batches import REWARDS, gradient, make_groups, make_updater

# Three groups of four, one group of three, and a single sample, which leaves one process with nothing.
BATCHES = [("grpo", REWARDS), ("rgra", [[1.0, 0.0, 0.1]]), ("raft", REWARDS[:1]), ("sft", REWARDS)]


def test_two_processes_give_the_gradient_and_the_samples_of_one(random_models):
    folder = random_models["qwen2"]
    with team(2) as leader:
        for objective, rewards in BATCHES:
            small = "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40", "device=cpu"
            config = compose(f"objective={objective}", "train.updates_per_rollout=2", "engine=native", *small)
            leader.order_all(methodcaller("load", Setup(config, resolve(str(folder), None), threads=1)))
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


KILLING = """
import psutil, time

def killing(completions, trainer_state):
    for each in psutil.Process().children() if trainer_state.global_step == 2 else ():
        if "ablate.team.forming" in each.cmdline():
            each.kill()
            time.sleep(60)
    return [0.0] * len(completions)
"""


def test_a_helpers_death_stops_the_leader_and_one_process_can_go_on(ablate, tmp_path):
    """`make test-processes` has every launcher, and compares the bytes with an unbroken run."""
    (tmp_path / "own.py").write_text(KILLING)
    cell = *BRIEF, "train.steps=4", "train.prompts_per_step=3", "reward.functions=[own.py:killing]", "device=cpu"
    broken = ablate(*cell, "processes=2")
    assert (broken.code, "Process 1 of the cell was killed" in broken.err) == (1, True)
    resumed = ablate(*cell)
    assert ("resuming after step 2" in resumed.out, "processes was 2 and is 1" in resumed.err) == (True, True)
    assert ablate(*cell, "output_dir=alone").code == 0
    ours, expected = (
        read_jsonl(each / resumed.cell.name / "metrics.jsonl") for each in (resumed.output_dir, tmp_path / "alone")
    )
    assert [row["reward"] for row in ours] == [row["reward"] for row in expected]
    assert [row["grad_norm"] for row in ours] == pytest.approx([row["grad_norm"] for row in expected], rel=1e-3)


def test_the_leader_has_the_weights_before_a_helper_could_build_them(ablate, monkeypatch):
    asked, folder = [], tiny.folder
    monkeypatch.setattr(tiny, "folder", lambda weights: asked.append(weights) or folder(weights))

    def refuse(size):
        raise AblateError(f"Weights at hand: {any(asked)}")

    monkeypatch.setattr(equipment, "team", refuse)
    assert "Weights at hand: True" in ablate(*BRIEF, "processes=2", "device=cpu").err
