"""Stages and forks on real cells: what carries on, what restarts, and which steps are shared."""

import json
import shlex
import shutil

import pytest
import torch

from ablate.cell.planning import make_plans
from ablate.cell.runtime import open_runtime
from ablate.config.private_hydra import Arguments
from ablate.sweep.compose import compose_sweep
from ablate.system.files import read_jsonl
from ablate.training.step import Training
from tests.support import BRIEF, record, slow, steps_taken_by_forks

CELL = (*BRIEF, "eval=none", "train.learning_rate=0.01", "data.size=10", "train.warmup_steps=0")
HERE = "hydra/launcher=basic"  # in this process
# On policy the ratio is 1, so this is another stage and another cell that must take the very same steps.
IDLE = "objective.clip_high=0.3"
WARM_START = ("objective=sft", "+then.0.objective=grpo", "+then.0.restart=[optimizer,reference]")


def trained(cell):
    """The final weights, the optimiser's state, the metrics and the samples."""
    last = f"checkpoints/step-{len(read_jsonl(cell / 'metrics.jsonl'))}."
    found = {name: value for name, value in record(cell).items() if not name.startswith("checkpoints") or last in name}
    assert any(step["grad_norm"] for step in found["metrics"])
    return {name: value for name, value in found.items() if name != "result.json" and not name.endswith(".kept")}


@pytest.fixture
def steps_taken(monkeypatch):
    taken, take_step = [], Training.take_step
    monkeypatch.setattr(
        Training, "take_step", lambda self, step, *rest: taken.append(step) or take_step(self, step, *rest)
    )
    return taken


@pytest.mark.parametrize(
    "setting",
    [
        ("train.schedule=cosine", "+anneal.objective.kl_coef.to=0.1", "+anneal.train.temperature.to=0.8"),
        slow(("model.finetune=full", "train.learning_rate=1e-3")),
        slow(("train.rollout_lag=2", "objective.importance_cap=2")),
        slow(("train.optimizer=muon",)),
        slow(("processes=2",)),
    ],
    ids=["annealed", "full", "lag", "muon", "two processes"],
)
def test_a_stage_and_a_fork_that_change_nothing_end_with_the_bytes_of_the_unbroken_run(
    ablate, command, setting, tmp_path
):
    unbroken = ablate(*CELL, *setting, "train.steps=4", "train.keep_checkpoint_every=2").cell
    assert ablate(*CELL, *setting, f"+then.0.{IDLE}", "output_dir=staged").code == 0
    (staged,) = tmp_path.glob("staged/tiny-*")
    outcome = command("fork", str(unbroken), "--step", "2", IDLE, HERE)
    (fork,) = set(outcome.cells) - {unbroken}
    assert outcome.code == 0
    assert "which has the first 2 steps" in outcome.out
    assert fork.name == staged.name
    assert trained(fork) == trained(staged) == trained(unbroken)


def test_forks_share_their_first_steps_and_each_ends_as_it_would_alone(ablate, command, steps_taken, tmp_path):
    parent = ablate(*CELL, "train.steps=3", "train.schedule=linear").cell
    steps_taken.clear()
    changes = "train.learning_rate=0.001,0.002", "train.steps=3,4"
    outcome = command("fork", str(parent), "--step", "2", *changes, HERE)
    assert "differs from" not in outcome.err
    assert "No checkpoint of step 2 was kept" in outcome.out
    assert sorted(steps_taken) == [1, 2, 3, 3, 3, 3, 4, 4]
    assert (
        command(
            "fork", str(parent), "--step", "2", "train.learning_rate=0.002", "train.steps=4", HERE, "output_dir=alone"
        ).code
        == 0
    )
    (alone,) = tmp_path.glob("alone/tiny-*")
    assert trained(alone) == trained(parent.with_name(alone.name))
    rates = [row["learning_rate"] for row in read_jsonl(alone / "metrics.jsonl")]
    assert rates == pytest.approx([0.01, 0.01 * 2 / 3, 0.002 * 2 / 4, 0.002 / 4])


def test_a_fork_that_adds_a_reward_goes_on_from_its_own_cell_and_not_from_a_repeat(ablate, command, tmp_path):
    (tmp_path / "own.py").write_text("def short(completions, **rest):\n    return [-len(c) for c in completions]\n")
    parent = ablate(*CELL, "train.keep_checkpoint_every=1").cell
    shutil.copytree(parent, parent.with_name(f"a-{parent.name}"))
    outcome = command("fork", str(parent), "--step", "1", "reward.functions=[own.py:short]", HERE)
    (provenance,) = [
        json.loads(file.read_text()) for file in tmp_path.glob("*/tiny-*/provenance.json") if file.parent != parent
    ]
    assert outcome.code == 0
    assert provenance["continues"] == parent.name
    assert provenance["read_run_length"] is False


@pytest.mark.slow
def test_a_shorter_fork_keeps_the_schedules_whose_lengths_it_is_given(ablate, command):
    parent = ablate(*CELL, "train.steps=4", "train.schedule=linear", "+anneal.objective.kl_coef.to=0.1").cell
    lengths = "train.steps=3", "train.schedule_steps=4", "+anneal.objective.kl_coef.steps=4"
    (fork,) = set(command("fork", str(parent), "--step", "2", *lengths, HERE).cells) - {parent}
    assert record(fork)["metrics"] == record(parent)["metrics"][:3]


@pytest.mark.slow
def test_a_fork_takes_a_secret_again_that_it_could_not_change(ablate, command, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "a-long-secret")
    game = (
        "class Game:\n    def __init__(self, key):\n        pass\n    def reset(self, seed):\n        return 'Go', {}\n"
    )
    (tmp_path / "own.py").write_text(
        f"{game}    def step(self, text):\n        return '', len(text), True, False, {{}}\n"
    )
    secret = "+env.options.key=${oc.env:KEY}"
    parent = ablate(*CELL, "data=env", "env.factory=own.py:Game", secret).cell
    assert "Give that override again" in command("fork", str(parent), "--step", "1", IDLE).err
    assert command("fork", str(parent), "--step", "1", IDLE, secret, HERE).code == 0


@pytest.mark.slow
def test_a_sweep_of_8_forks_at_step_15_of_20_trains_55_steps_in_processes_of_their_own(tmp_path):
    assert steps_taken_by_forks(tmp_path, steps=20, fork_at=15, forks=8) == 55


@pytest.mark.parametrize(
    ("step", "signal", "setting"),
    [
        (3, "SIGTERM", ()),
        slow(4, "SIGTERM", ("train.rollout_lag=1",)),
        slow(4, "SIGTERM", ("+then.0.train.optimizer=sgd", "+then.0.train.sgd_momentum=0.9")),
        slow(4, "SIGTERM", ("model.finetune=full", "train.learning_rate=1e-3")),
    ],
)
def test_a_signal_around_a_boundary_changes_nothing(ablate, tripwire, tmp_path, step, signal, setting):
    cell = *CELL, *WARM_START, tripwire.reward, *setting
    assert ablate(*cell, "output_dir=unbroken").code == 0
    tripwire.set(step=step, signal=signal)
    assert ablate(*cell).code == 143
    resumed = ablate(*cell)
    assert f"resuming after step {step - 1}" in resumed.out
    assert record(resumed.cell) == record(*tmp_path.glob("unbroken/tiny-*"))


@pytest.mark.parametrize("finetune", ["lora", slow("full")])
def test_a_restart_makes_the_sft_model_the_reference_and_gives_a_fresh_optimiser(ablate, finetune):
    def second_stage(*overrides):
        arguments = Arguments(overrides=[*CELL, f"model.finetune={finetune}", "train.learning_rate=1e-3", *overrides])
        (plan,) = make_plans([job.config for job in compose_sweep(arguments)])
        with open_runtime(plan) as runtime:
            training = runtime.training()
            reports = [training.take_step(step) for step in (1, 2)]
            after_sft = {name: weight.clone() for name, weight in runtime.trainer.named_parameters.items()}
            reports += [training.take_step(step) for step in (3, 4)]
        adam_steps = {int(state["step"]) for state in runtime.trainer.optimizer.state.values()}
        return [report.metrics["kl"] for report in reports[2:]], adam_steps, after_sft, training

    kl, adam_steps, after_sft, training = second_stage(*WARM_START)
    assert kl[0] < 1e-9 < kl[1]
    assert adam_steps == {2}
    assert training.trainer.version == 4
    assert all(torch.equal(training.reference.state_dict()[name], weight) for name, weight in after_sft.items())
    kl, adam_steps, *_ = second_stage(*WARM_START[:2])
    assert kl[0] > 1e-6
    assert adam_steps == {4}


def test_a_stage_goes_on_through_the_same_problems_and_begins_other_ones_at_their_start(ablate):
    later = "+then.0.train.prompts_per_step=1", "+then.1.data.size=20"
    (job,) = compose_sweep(Arguments(overrides=[*CELL, *later]))
    with open_runtime(*make_plans([job.config])) as runtime:
        training = runtime.training()
    drawn = [problem.id for step in range(1, 5) for problem in training.stage_at(step).schedule.problems_at(step)]
    assert len(drawn) == len(set(drawn)) == 10
    assert training.stage_at(5).schedule.drawn_before == 0


def test_a_stage_starts_from_a_plain_cell_but_a_label_still_trains_again(ablate, steps_taken):
    sft = ablate(*CELL, "objective=sft").cell
    outcome = ablate(*CELL, *WARM_START)
    assert f"continuing from {sft.name}" in outcome.out
    assert ablate(*CELL, "objective=sft", "label=again").code == 0
    assert ablate(*CELL, *WARM_START, "+then.0.train.steps=1", "output_dir=outputs/tuning").code == 0
    assert steps_taken == [1, 2, 3, 4, 1, 2, 3]


def test_a_fork_is_refused_before_any_work(ablate, command, tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\n1+1,2\n2+2,4\n")
    parent = ablate(*CELL, "data=file", "data.path=a.csv", "data.size=null").cell
    refusals = {
        ("--step", "3"): "which has the steps 1 to 2",
        ("--step", "0"): "which has the steps 1 to 2",
        ("--step", "2"): "no step left",
        ("--step", "1", "seed=1"): "seed cannot change in a run",
        ("--step", "1", "model.lora.rank=2"): "model.lora.rank cannot change in a run",
        ("--step", "1", "prompt=tags"): "prompt cannot change in a run",
        ("--step", "1", "env=calculator"): "env cannot change in a run",
        ("--step", "1", "train.rl.learning_rate=0.1"): "Write train.learning_rate in its place",
    }
    for arguments, words in refusals.items():
        assert words in command("fork", str(parent), *arguments).err
    (tmp_path / "a.csv").write_text("question,answer\n1+1,2\n2+3,5\n")
    outcome = command("fork", str(parent), "--step", "1", IDLE)
    assert "no longer lead to that cell" in outcome.err
    assert "data.content" in outcome.err
    assert outcome.cells == [parent]


@pytest.mark.slow
def test_a_run_that_collapses_prints_the_fork_that_rescues_it(ablate, command):
    hot = "train.learning_rate=4e-2", "train.warmup_steps=25", "train.updates_per_rollout=2", "train.prompts_per_step=8"
    outcome = ablate("model=tiny", "train.steps=32", *hot, "train.checkpoint_every=2", "eval.limit=100")
    parent = outcome.cell
    assert "collapsed from step" in outcome.err
    (printed,) = [shlex.split(line) for line in outcome.out.splitlines() if "ablate fork" in line]
    assert (parent / "checkpoints" / f"step-{printed[-1]}.safetensors").is_file()
    rescued = command(*printed[3:], "train.learning_rate=1e-3", HERE)
    assert rescued.err == ""
    assert f"resuming after step {printed[-1]}" in rescued.out
    (fork,) = set(rescued.cells) - {parent}
    before, after = (json.loads((cell / "result.json").read_text())["benchmarks"] for cell in (parent, fork))
    assert after["toy_greedy"]["accuracy"] > before["toy_greedy"]["accuracy"] + 0.5
