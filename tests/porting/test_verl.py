"""`ablate import` on verl's configs and overrides."""

import json
from pathlib import Path

import pytest
import yaml

from ablate import AblateError
from ablate.config.foreign.verl import ACTOR, OPTIM, ROLLOUT, VERL
from ablate.porting.original import Original
from ablate.porting.port import port
from ablate.system.files import read_jsonl

CONFIG = """
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 4, max_prompt_length: 512, max_response_length: 11}
actor_rollout_ref:
  actor: {optim: {lr: 1e-4, lr_warmup_steps: 1}, ppo_mini_batch_size: 2, use_kl_loss: true, clip_ratio_high: 0.28}
  rollout:
    n: 4
    response_length: ${oc.select:data.max_response_length,512}
trainer: {total_epochs: 1}
"""
SCRIPT = """
set -x
size=32
RATE=${RATE:-2e-6}
python3 -m verl.trainer.main_ppo \\
    algorithm.adv_estimator=rloo \\
    data.train_files=$HOME/train.parquet "data.val_files=['a/test.parquet', 'b/test.parquet']" \\
    data.train_batch_size=${size} actor_rollout_ref.actor.ppo_mini_batch_size=$((size / 2)) \\
    actor_rollout_ref.actor.optim.lr=$RATE actor_rollout_ref.rollout.n=5 \\
    trainer.logger='["console","wandb"]' trainer.experiment_name=run_$(date +%s) $@ 2>&1 | tee log
    # trainer.total_epochs=1
"""
GRPO = {"algorithm.adv_estimator": "grpo", ROLLOUT + "n": 8}


def recipe_of(values, drop=()):
    return port(Original(VERL), GRPO | values, drop).recipe


def test_a_config_keeps_its_units_and_verls_defaults_and_trains(command):
    Path("verl.yaml").write_text(CONFIG)
    Path("score.py").write_text("def compute_score(solution_str, **kwargs):\n    return len(solution_str) / 10")
    assert command("import", "verl.yaml", "--out", "mine.yaml").code == 0
    expected = {
        "objective.aggregation": "token_mean",
        "objective.clip_high": 0.28,
        "objective.dual_clip": 3,
        "objective.kl_coef": 0.001,
        "objective.kl_estimator": "k3_capped",
        "objective.std_epsilon": 1e-6,
        "model.finetune": "full",
        "train.prompts_per_step": 4,
        "train.minibatches": 2,
        "train.minibatch_by": "length",
        "train.weight_decay": 0.01,
    }
    assert yaml.safe_load(Path("mine.yaml").read_text()).items() >= expected.items()

    cell = "recipe=mine.yaml", "model=tiny", "data=toy", "data.size=11", "eval=none", "wandb.mode=disabled"
    command(*cell).assert_refused("mine.yaml leaves reward.functions open")
    steps = read_jsonl(command(*cell, "reward.functions=[score.py:compute_score]").cell / "metrics.jsonl")
    assert [step["learning_rate"] for step in steps] == [0, 1e-4]
    assert [step["reward"] for step in steps] == pytest.approx([step["reward_compute_score"] for step in steps])


def test_a_shell_script_is_read_as_far_as_its_text_tells(command):
    Path("run.sh").write_text(SCRIPT)
    command("import", "run.sh").assert_refused("ppo_mini_batch_size is $((size/2)), which only running")
    expected = {
        "objective.baseline": "others_mean",
        "data.path": str(Path.home() / "train.parquet"),
        "eval.files.test_2": "b/test.parquet",
        "train.prompts_per_step": 32,
        "train.learning_rate": 2e-6,
        "train.epochs": 30,
    }
    outcome = command("import", "run.sh", ACTOR + "ppo_mini_batch_size=16")
    assert yaml.safe_load(outcome.out).items() >= expected.items(), outcome.err
    Path("run.sh").write_text(SCRIPT.replace("$@", "$MORE"))
    command("import", "run.sh").assert_refused("$MORE, which is no override")


@pytest.mark.parametrize("line", ['[ -n "$FAST" ] && RATE=1e-5', "for RATE in 1e-5 1e-4; do", "RATE+=0"])
def test_a_variable_that_is_set_again_is_not_guessed(command, line):
    Path("run.sh").write_text(SCRIPT.replace("python3", f"{line}\npython3"))
    command("import", "run.sh").assert_refused("optim.lr is $RATE, which only running")


def test_a_limit_on_prompts_is_refused_only_if_one_is_over_it(command):
    rows = [{"prompt": [{"role": "user", "content": text}]} for text in ("1+1", "1+" * 50)]
    Path("train.json").write_text(json.dumps(rows))
    overrides = "algorithm.adv_estimator=grpo", "data.filter_overlong_prompts=true", "data.train_files=train.json"
    assert "so verl keeps them all" in command("import", *overrides, "model=tiny").out
    command("import", *overrides, "model=tiny", "data.max_prompt_length=50").assert_refused("the 1 of 2 prompts")
    command("import", *overrides).assert_refused("they cannot be counted")


def test_no_secret_of_a_dropped_setting_is_printed(command):
    secrets = {
        "custom_reward_function.reward_kwargs.api_key": "made_up",
        "reward_model.sandbox_fusion.url": "'https://user:made_up@example.com/run'",
    }
    overrides = "algorithm.adv_estimator=grpo", *map("=".join, secrets.items())
    assert "made_up" not in command("import", *overrides).err
    recipe = command("import", *overrides, "--drop", ",".join(secrets)).out
    assert "Dropped: custom_reward_function.reward_kwargs.api_key." in recipe
    assert "made_up" not in recipe


def test_gae_takes_our_critic_only_if_verls_is_dropped(command):
    overrides = "algorithm.lam=0.95", "critic.optim.lr=2e-5", "critic.optim.weight_decay=0.1"
    command("import", *overrides).assert_refused("--drop critic")
    outcome = command("import", *overrides, "--drop", "critic")
    expected = {"objective.baseline": "critic", "objective.gae_lambda": 0.95, "train.critic_learning_rate": 2e-5}
    assert yaml.safe_load(outcome.out).items() >= expected.items()
    assert "leave the updates alone" not in outcome.out


def test_overrides_need_no_file(command):
    outcome = command("import", "algorithm.adv_estimator=grpo", ROLLOUT + "n=5", "reward.correct=1")
    assert yaml.safe_load(outcome.out).items() >= {"train.group_size": 5, "reward.functions": []}.items()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({ACTOR + "ppo_micro_batch_size_per_gpu": 1}, {"objective.aggregation": "sequence_mean"}),
        ({ACTOR + "clip_ratio": 0.1}, {"objective.clip_low": 0.2}),
        ({ACTOR + "clip_ratio": 0.1, ACTOR + "clip_ratio_low": None}, {"objective.clip_low": 0.1}),
        ({ACTOR + "policy_loss.loss_mode": "gspo"}, {"objective.aggregation": "sequence_mean"}),
        ({"data.shuffle": False}, {"data.sampler": "in_order"}),
        ({ROLLOUT + "n": 1}, {"objective.baseline": "none", "objective.scale": "none"}),
        ({OPTIM + "lr_warmup_steps_ratio": 0.1, "trainer.total_training_steps": 25}, {"train.warmup_steps": 2}),
        (
            {"algorithm.adv_estimator": "reinforce_plus_plus", "algorithm.use_kl_in_reward": True},
            {"objective.kl_in": "return", "objective.kl_coef": 0.001},
        ),
    ],
)
def test_a_setting_depends_on_others_as_in_verl(values, expected):
    assert recipe_of(values).items() >= expected.items()


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({ACTOR + "made_up": 1}, ACTOR + "made_up"),
        ({ACTOR + "ppo_micro_batch_size_per_gpu": 4}, ACTOR + "loss_agg_mode"),
        ({ACTOR + "use_dynamic_bsz": True}, ACTOR + "loss_agg_mode"),
        ({ACTOR + "use_kl_loss": True, "algorithm.use_kl_in_reward": True}, "algorithm.use_kl_in_reward"),
        ({"algorithm.adv_estimator": "remax"}, "algorithm.adv_estimator"),
        ({"data.train_max_samples": 9, "data.shuffle": False}, "data.train_max_samples"),
        ({"data.filter_overlong_prompts": True}, "data.filter_overlong_prompts"),
    ],
)
def test_a_setting_without_an_equivalent_is_refused_unless_it_is_dropped(values, name):
    with pytest.raises(AblateError, match=f"--drop {name}"):
        recipe_of(values)
    assert recipe_of(values, drop=[name])["objective.name"] == "verl"
