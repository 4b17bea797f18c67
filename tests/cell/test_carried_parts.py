"""Critics, teachers, samplers and users' objects in real cells: resuming, stages, forks and what they learn."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from safetensors.torch import load_file

from ablate import load_results
from ablate.analysis.reading.names import full_name
from ablate.cell.planning import make_plan
from ablate.cell.runtime import open_runtime
from ablate.config.private_hydra import Arguments
from ablate.plugins import states
from ablate.sweep.compose import compose_sweep
from ablate.system.files import read_jsonl
from ablate.training.trainer import Trainer
from tests.cell.test_stages import CELL, HERE, IDLE, trained
from tests.support import BRIEF, compose, real, slow

OBJECTS = Path(__file__).parents[2] / "examples" / "objects.py"
CURRICULUM = f"data.sampler='{OBJECTS}:Curriculum'"
MOVING = f"objective.advantage_function='{OBJECTS}:MovingBaseline'", "+objective.options.decay=0.5"
SKIPPING = "data.sampler=skip_solved", "objective.retire_at=0.25"
TESTED = "model=tiny", "eval=toy_validation", "eval.limit=300"


def stop_in_update(monkeypatch, version):
    """Send a signal in the policy's pass at this version. By then every other part has seen the step."""
    forward_backward = Trainer.forward_backward

    def stopping(self, update, loss):
        if self.version == version and "value_head.bias" not in self.named_parameters:
            monkeypatch.setattr(Trainer, "forward_backward", forward_backward)
            signal.raise_signal(signal.SIGTERM)
        return forward_backward(self, update, loss)

    monkeypatch.setattr(Trainer, "forward_backward", stopping)


@pytest.mark.parametrize(
    "setting",
    [
        ("objective=ppo", *SKIPPING, "objective.teacher_coef=0.1", "objective.teacher_source=self"),
        (*MOVING, CURRICULUM),
        slow(("objective=ppo", "model.finetune=full", "train.learning_rate=1e-3", "train.rollout_lag=1")),
        slow(("objective=distill", "teacher.path=teacher")),
        slow(("objective=ppo", CURRICULUM, "objective.teacher_coef=0.1", "teacher.path=teacher", "processes=2")),
        slow(("objective=ppo", CURRICULUM, "processes=2", "train.sharding=fsdp")),
    ],
    ids=["critic", "objects", "full", "teacher", "two processes", "sharded"],
)
def test_a_run_that_is_stopped_within_a_step_ends_with_the_same_bytes(
    ablate, setting, monkeypatch, random_models, tmp_path
):
    shutil.copytree(random_models["llama"], tmp_path / "teacher")
    cell = *CELL, *setting, "train.steps=4", "train.updates_per_rollout=2"
    unbroken = ablate(*cell).cell
    stop_in_update(monkeypatch, version=5)
    assert ablate(*cell, "output_dir=broken").code == 143
    assert "resuming after step 2" in ablate(*cell, "output_dir=broken").out
    assert trained(tmp_path / "broken" / unbroken.name) == trained(unbroken)


@pytest.mark.parametrize("setting", [slow(("objective=ppo", *SKIPPING)), slow((*MOVING, CURRICULUM))])
def test_a_stage_and_a_fork_that_leave_a_part_alone_carry_its_state_on(ablate, command, setting, tmp_path):
    unbroken = ablate(*CELL, *setting, "train.steps=4", "train.keep_checkpoint_every=2").cell
    assert ablate(*CELL, *setting, f"+then.0.{IDLE}", "output_dir=staged").code == 0
    (staged,) = tmp_path.glob("staged/tiny-*")
    outcome = command("fork", str(unbroken), "--step", "2", IDLE, HERE)
    assert "which has the first 2 steps" in outcome.out
    assert trained(unbroken.with_name(staged.name)) == trained(staged) == trained(unbroken)


def test_a_part_starts_afresh_where_it_is_new_and_leaves_the_checkpoint_with_its_stage(ablate):
    stages = "+then.0.objective=grpo", f"+then.0.{CURRICULUM}", "+then.1.objective=ppo", "+then.2.train.group_size=4"
    cell = ablate(*CELL, "objective=ppo", "train.steps=1", "train.keep_checkpoint_every=1", *stages).cell
    stored = [load_file(cell / "checkpoints" / f"step-{step}.safetensors") for step in (1, 2, 3, 4)]
    assert [int(tensors.get("critic-value_head.bias/step", 0)) for tensors in stored] == [1, 0, 1, 2]
    assert ["state-sampler" in tensors for tensors in stored] == [False, True, True, True]
    pass_rates = states.decoded(stored[3]["state-sampler"].numpy().tobytes())
    assert sum(rate != 0.5 for rate in pass_rates.values()) > 4  # more than one step has drawn


def test_a_curriculum_that_follows_shuffled_steps_begins_with_its_first_problem():
    later = "+then.0.data.sampler=in_order", "+then.1.train.group_size=4"
    (job,) = compose_sweep(Arguments(overrides=[*CELL, "train.steps=1", *later]))
    plan = make_plan(job.config)
    with open_runtime(plan) as runtime:
        training = runtime.training()
    drawn = [problem for step in (2, 3) for problem in training.stage_at(step).draw(step)]
    assert drawn == list(plan.problems[: 2 * plan.config.train.prompts_per_step])


def test_a_stored_scalerl_cell_is_found_without_retirement_and_is_named_so():
    stored = make_plan(compose("model=tiny", "objective=scalerl", "objective.retire_at=null"))
    present = make_plan(compose("model=tiny", "objective=scalerl"))
    assert stored.folder.path.name == "tiny-scalerl-s0-16a7237a"
    assert present.identity == stored.identity | {"objective.retire_at": 0.9}
    assert full_name("scalerl", stored.identity) == "scalerl retire_at=null"
    assert full_name("scalerl", present.identity) == "scalerl"


def test_a_teacher_is_known_by_its_content_and_only_where_it_is_read(random_models, tmp_path):
    def identity(objective, folder):
        return make_plan(compose("model=tiny", f"objective={objective}", f"teacher.path={folder}")).identity

    llama, qwen = random_models["llama"], random_models["qwen2"]
    assert identity("distill", llama) == identity("distill", shutil.copytree(llama, tmp_path / "copy"))
    assert identity("distill", llama) != identity("distill", qwen)
    assert identity("self_distill", llama) == identity("self_distill", qwen)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", ["lora", "full"])
def test_ppo_distill_and_skip_solved_each_gain_15_points(ablate, finetune):
    teacher = ablate(*TESTED, "objective=sft").cell / "adapter"
    recipes = ["objective=ppo"], ["objective=distill", f"teacher.path={teacher}"], ["data.sampler=skip_solved"]
    for recipe in (["objective=base"], *recipes, ["data.sampler=skip_solved", "data.size=100", "label=few"]):
        outcome = ablate(*TESTED, f"model.finetune={finetune}", *recipe)
        assert outcome.code == 0, outcome.err
    results = load_results().set_index("cell").sort_index()
    print(results.accuracy)
    assert set(results.health) == {"ok"}
    assert results.accuracy.iloc[1:].min() > results.accuracy.iloc[0] + 0.15
    (few,) = outcome.output_dir.glob("*+few-*")
    assert sum(row["skipped_problems"] for row in read_jsonl(few / "metrics.jsonl")) > 0


@pytest.mark.slow
def test_why_takes_the_critic_as_a_setting_like_any_other(command):
    outcome = command("why", "ppo", "grpo", *BRIEF, "seed=0,1", "wandb.mode=disabled", "--json", HERE)
    assert outcome.code == 0, outcome.err
    assert "objective.baseline" in json.dumps(json.loads(outcome.out))


@pytest.mark.slow
def test_smollm2_360m_teaches_135m(ablate):
    teacher = compose("model=smol360").model
    cell = "model=smol135", "objective=distill", f"teacher.path={teacher.path}", f"teacher.revision={teacher.revision}"
    cell += "data=stories", "eval=none", "train.steps=2", "train.prompts_per_step=2", "train.group_size=1"
    cell += "train.max_new_tokens=16", "model.lora.rank=8"
    real(lambda: make_plan(compose(*cell)))
    steps = read_jsonl(ablate(*cell).cell / "metrics.jsonl")
    print(steps)
    assert all(0 < row["teacher_kl"] < 3 for row in steps)
    assert all(row["grad_norm"] > 0 for row in steps)


@pytest.mark.slow
def test_check_times_each_stage_with_its_second_model_and_explain_takes_both(command):
    later = "+then.0.objective=ppo", "+then.0.train.updates_per_rollout=2", "+then.1.objective=self_distill"
    checked = command("check", "--measure", *BRIEF, "wandb.mode=disabled", *later)
    assert checked.out.count("s for a step") == 3, checked.err
    explained = command("explain", "objective=ppo,self_distill", "train.prompts_per_step=2", "train.max_new_tokens=11")
    assert "critic or an object of yours" in explained.out, explained.err
