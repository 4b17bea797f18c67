import shutil

import pytest

from ablate.cell.planning import make_plan, make_plans
from ablate.config.keys import SETTINGS
from ablate.setting import Affects
from tests.support import compose

# These two tables hold the fields to what released keys have always meant. A new key needs no entry.
# For the keys that define the experiment: an objective to which each applies, and another value.
DEFINING = {
    "seed": ("base", 1),
    "model.dtype": ("base", "bfloat16"),
    "model.lora.rank": ("sft", 2),
    "model.lora.alpha": ("sft", 2),
    "model.lora.targets": ("sft", "[q_proj]"),
    "objective.source": ("raft", "solutions"),
    "objective.selection": ("grpo", "best"),
    "objective.ties": ("raft", "first"),
    "objective.weight": ("raft", "reward"),
    "objective.baseline": ("grpo", "none"),
    "objective.scale": ("grpo", "none"),
    "objective.std_correction": ("grpo", 0),
    "objective.std_epsilon": ("grpo", 0.1),
    "objective.negatives": ("grpo", "zero"),
    "objective.surrogate": ("grpo", "log_prob"),
    "objective.clip_low": ("grpo", 0.1),
    "objective.clip_high": ("grpo", 0.1),
    "objective.importance_cap": ("raft", 2),
    "objective.max_rounds": ("dapo", 1),
    "objective.overlong_share": ("grpo", 0.2),
    "objective.ratio_cap": ("cispo", 2),
    "objective.kl_in": ("grpo", "reward"),
    "objective.kl_coef": ("sft", 0.1),
    "objective.kl_estimator": ("grpo", "k2"),
    "objective.aggregation": ("sft", "constant"),
    "objective.mask_truncated": ("raft", "true"),
    "objective.batch_unit": ("reinforce_pp", "sequence"),
    "objective.dual_clip": ("grpo", 3),
    "objective.probability_margin": ("dppo", 0.1),
    "objective.tau_positive": ("sapo", 2),
    "objective.tau_negative": ("sapo", 2),
    "objective.tokens": ("raft", "top_entropy"),
    "objective.top_entropy_share": ("top_entropy", 0.5),
    "objective.clip_cov_share": ("clip_cov", 0.5),
    "objective.clip_cov_low": ("clip_cov", 0),
    "objective.clip_cov_high": ("clip_cov", 9),
    "objective.importance_level": ("grpo objective.importance_cap=2", "sequence"),
    "objective.importance_mode": ("grpo objective.importance_cap=2", "mask"),
    "objective.entropy_coef": ("sft", 0.1),
    "model.finetune": ("sft train.learning_rate=1", "full"),
    "reward.control": ("raft", "random"),
    "train.max_tokens": ("raft", 7),
    "train.rollout_lag": ("raft", 1),
    "train.adam_beta1": ("sft", 0.5),
    "train.adam_beta2": ("sft", 0.5),
    "train.adam_epsilon": ("sft", 0.5),
    "data.size": ("sft", 100),
    "data.seed": ("sft", 1),
    "prompt.system": ("base", "Hello"),
    "prompt.template": ("base", "'Q: {question}'"),
    "prompt.example": ("base", "[Which,This]"),
    "prompt.format": ("sft", "tags"),
    "prompt.chat_template": ("base", "false"),
    "reward.format": ("raft", 0),
    "reward.correct": ("raft", 2),
    "train.steps": ("sft", 7),
    "train.prompts_per_step": ("sft", 7),
    "train.learning_rate": ("sft", 0.7),
    "train.schedule": ("sft", "constant"),
    "train.rl.prompts_per_step": ("grpo", 7),
    "train.rl.learning_rate": ("grpo", 0.7),
    "train.rl.schedule": ("grpo", "linear"),
    "train.sft.prompts_per_step": ("sft", 7),
    "train.sft.learning_rate": ("sft", 0.7),
    "train.sft.schedule": ("sft", "constant"),
    "train.warmup_steps": ("sft", 0),
    "train.weight_decay": ("sft", 0.1),
    "train.max_grad_norm": ("sft", "null"),
    "train.group_size": ("raft", 4),
    "train.temperature": ("raft", 0.7),
    "train.max_new_tokens": ("raft", 7),
    "train.updates_per_rollout": ("raft", 2),
    "train.minibatches": ("raft", 2),
    "train.stop": ("raft", "[x]"),
    "prompt.verbatim": ("base", "true"),
    "train.drop_last": ("sft", "true"),
    "train.warmup_share": ("sft", 0.5),
    "train.warmup_from_zero": ("sft", "true"),
    "train.schedule_unit": ("raft train.minibatches=2", "update"),
    "train.minibatch_by": ("raft train.minibatches=2", "length"),
    "train.decay_norms_and_biases": ("sft model.finetune=full train.weight_decay=0.1", "false"),
}
PROVENANCE = {
    "output_dir": "elsewhere",
    "sweep_name": "other",
    "label": "other",
    "device": "cpu",
    "model.name": "other",
    "objective.name": "other",
    "train.micro_batch_tokens": 7,
    "train.gradient_checkpointing": "true",
    "train.logged_samples": 0,
    "eval.benchmarks": "[]",
    "eval.limit": 7,
    "eval.max_new_tokens": 7,
    "eval.temperature": 0.7,
    "eval.top_p": 0.5,
    "eval.samples": 2,
    "eval.stop": "[x]",
    "eval.overlap": "allow",
    "eval.shots": 1,
    "eval.choice_shots": 1,
    "eval.every": 2,
    "eval.every_benchmarks": "[toy]",
    "data.validation": 7,
    "eval.block_size": 7,
    "threads": 7,
    "train.checkpoint_every": 7,
    "train.checkpoint_minutes": 7,
    "train.keep_adapter_every": 7,
    "wandb.wait": 7,
    "engine.name": "native",
    "engine.batch_tokens": 7,
    "engine.memory_share": 0.7,
    "engine.sleep": "false",
    "engine.max_logprob_gap": 7,
    "processes": 7,
    "train.sharding": "fsdp",
    "cells_per_gpu": 7,
    "fast_paths": "false",
    "wandb.mode": "disabled",
    "wandb.project": "other",
    "wandb.entity": "other",
}


def plan(*overrides):
    return make_plan(compose("model=tiny", *overrides))


def cell_hash(*overrides):
    return plan(*overrides).folder.path.name[-8:]


def test_the_fields_say_which_keys_define_a_cell():
    assert {SETTINGS[key].affects for key in DEFINING} == {Affects.CELL, Affects.CONTENT}
    assert Affects.CELL not in {SETTINGS[key].affects for key in PROVENANCE}


@pytest.mark.parametrize("key", DEFINING)
def test_a_defining_key_makes_a_new_cell(key):
    objective, value = DEFINING[key]
    cell = f"objective={objective}".split()
    assert cell_hash(*cell, f"{key}={value}") != cell_hash(*cell)


def test_provenance_does_not_make_a_new_cell():
    assert cell_hash(*(f"{key}={value}" for key, value in PROVENANCE.items())) == cell_hash()


@pytest.mark.parametrize(
    ("objective", "overrides"),
    [
        ("base", "train.group_size=1 train.learning_rate=1 model.lora.rank=2 data.size=5 objective.kl_coef=1"),
        ("sft", "train.group_size=1 train.minibatches=99 train.temperature=2 reward.format=0 objective.scale=none"),
        ("sft", "objective.importance_cap=2"),
        ("raft", "objective.baseline=none objective.kl_estimator=k2 train.sft.learning_rate=1"),
        ("grpo", "objective.max_rounds=3 objective.ratio_cap=2 objective.needs=[entropy] +objective.options.a=1"),
        ("sft", "reward.control=random train.rollout_lag=2 train.max_tokens=9 objective.tokens=top_entropy"),
        ("dr_grpo", "objective.kl_in=reward"),
        ("rgra", "objective.clip_high=0.28 objective.ties=first"),
    ],
)
def test_a_setting_that_does_not_apply_is_accepted_and_ignored(objective, overrides):
    assert cell_hash(f"objective={objective}", *overrides.split()) == cell_hash(f"objective={objective}")


def test_a_local_model_is_known_by_its_content(random_models, tmp_path):
    original = cell_hash(f"model.path={random_models['qwen2']}")
    copy = shutil.copytree(random_models["qwen2"], tmp_path / "copy")
    assert cell_hash(f"model.path={copy}") == original
    shutil.copy(random_models["llama"] / "model.safetensors", copy)
    assert cell_hash(f"model.path={copy}") != original


def test_a_hub_model_is_known_by_its_commit(hub_at):
    hub_at("http://127.0.0.1:1", offline=True)
    hub = "model.path=owner/name"
    assert cell_hash(hub, f"model.revision={'a' * 40}") != cell_hash(hub, f"model.revision={'b' * 40}")


def test_a_file_is_known_by_its_problems_and_a_hint_counts_only_where_it_is_given(tmp_path):
    contents = {
        "a.csv": "question,answer\n1+1,2\n",
        "b.jsonl": '{"Problem": "1+1", "Gold": 2}\n',
        "c.csv": "question,answer\n1+1,3\n",
        "d.csv": "question,answer\n一加一,2\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    plain, hinted = (
        [cell_hash("data=file", f"data.path={tmp_path / name}", f"prompt.hints.chinese={hint}") for name in contents]
        for hint in ("null", "Hello")
    )
    assert plain[0] == plain[1] != plain[2]
    assert [a == b for a, b in zip(plain, hinted, strict=True)] == [True, True, True, False]


def test_cells_that_share_their_problems_hash_them_once():
    first, second = make_plans([compose("model=tiny", f"seed={seed}") for seed in (0, 1)])
    assert first.identity["data.content"] is second.identity["data.content"]


def test_an_evaluation_has_a_hash_of_its_own():
    changes = ["seed=0", "eval.limit=8", "eval.max_new_tokens=9", "eval.temperature=0.5", "prompt.system=Hello"]
    changes += ["eval.samples=2", "eval.shots=1"]
    keys = [plan(change).evaluations[0].key for change in changes]
    assert len(set(keys)) == len(changes)
    assert plan("seed=1", "objective=sft", "eval.limit=5000").evaluations[0].key == keys[0]


def test_the_hashes_of_stored_cells_never_move():
    names = [plan(f"objective={name}").folder.path.name for name in ("base", "sft", "raft", "grpo")]
    assert [*names, plan().evaluations[0].key] == [
        "tiny-base-s0-9ba9c933",
        "tiny-sft-s0-a80de659",
        "tiny-raft-s0-5ce44936",
        "tiny-grpo-s0-e6c0498b",
        "toy-69e76796",
    ]
