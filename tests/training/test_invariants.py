"""What must not change the gradient."""

import random
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from ablate.models import logprobs as padded
from ablate.models.device import Hardware
from ablate.models.fused import elementwise
from ablate.models.fused import scoring as fused
from tests.support import compose, relative_difference, save_random_model
from tests.training.batches import REWARDS, gradient, make_groups, make_trainer, with_advantages

objectives = st.sampled_from(["grpo", "grpo_pos", "rgra", "reinforce", "raft", "sft"])
aggregations = st.sampled_from(["sequence_mean", "token_mean", "constant"])
seeds = st.integers(0, 2**16)
# The first group always has a spread, so that there is a gradient to compare.
reward_tables = st.lists(st.lists(st.sampled_from([0.0, 0.1, 1.0, 1.1]), min_size=4, max_size=4), max_size=3).map(
    lambda rows: [REWARDS[0], *rows]
)
FUSED = ["qwen2", "qwen3", "llama"]
quick = settings(max_examples=15)
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 16}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


@cache
def configured(objective, aggregation):
    lora = "model.lora.rank=4", "model.lora.alpha=8"
    return compose(f"objective={objective}", f"objective.aggregation={aggregation}", *lora)


def gradient_with(folder, config, groups, **train):
    return gradient(make_trainer(folder, replace(config, train=replace(config.train, **train))), groups)


def assert_same(first, second):
    assert relative_difference(first[1], second[1]) < 1e-5
    assert first[0] == pytest.approx(second[0], rel=1e-4, abs=1e-6)


@quick
@given(objectives, aggregations, reward_tables, seeds, st.integers(20, 150))
def test_micro_batch_size_does_not_matter(random_models, objective, aggregation, rewards, seed, budget):
    config, folder = configured(objective, aggregation), random_models["qwen2"]
    groups = make_groups(config, rewards, seed)
    whole = gradient_with(folder, config, groups, micro_batch_tokens=10**6)
    assert_same(gradient_with(folder, config, groups, micro_batch_tokens=budget), whole)


@quick
@given(objectives, aggregations, reward_tables, seeds, st.sampled_from(["qwen2", "llama"]))
def test_padding_does_not_matter(random_models, objective, aggregation, rewards, seed, architecture):
    config, folder = configured(objective, aggregation), random_models[architecture]
    groups = make_groups(config, rewards, seed)
    each_alone_and_unpadded = gradient_with(folder, config, groups, micro_batch_tokens=1)
    assert_same(gradient_with(folder, config, groups, micro_batch_tokens=10**6), each_alone_and_unpadded)


@quick
@given(objectives, aggregations, reward_tables, seeds)
def test_sample_order_does_not_matter(random_models, objective, aggregation, rewards, seed):
    config, folder, rng = configured(objective, aggregation), random_models["qwen2"], random.Random(seed)
    groups = make_groups(config, rewards, seed)
    shuffled = [rng.sample(group, len(group)) for group in rng.sample(groups, len(groups))]
    if objective not in ("raft", "sft"):  # raft's draw among tied samples goes by their place, as it should
        shuffled = with_advantages(shuffled, config)
    assert_same(*(gradient_with(folder, config, each, micro_batch_tokens=60) for each in (groups, shuffled)))


@quick
@given(aggregations, reward_tables, seeds)
def test_on_policy_grpo_and_rgra_agree(random_models, aggregation, rewards, seed):
    grpo, rgra, grpo_pos = (
        gradient_with(random_models["qwen2"], config, make_groups(config, rewards, seed))[1]
        for config in (configured(name, aggregation) for name in ("grpo", "rgra", "grpo_pos"))
    )
    assert relative_difference(rgra, grpo) < 1e-5
    assert relative_difference(grpo_pos, grpo) > 0.01


@quick
@given(objectives, reward_tables, seeds, st.sampled_from(FUSED), st.sampled_from([1, 15, 40, 10**6]))
def test_the_fast_path_has_the_gradient_of_the_plain_one(random_models, objective, rewards, seed, architecture, budget):
    config, folder = configured(objective, "sequence_mean"), random_models[architecture]
    groups, train = make_groups(config, rewards, seed), {"micro_batch_tokens": budget, "temperature": 0.8}
    assert_same(*(gradient_with(folder, replace(config, fast_paths=fast), groups, **train) for fast in (True, False)))


@pytest.mark.parametrize("architecture", FUSED)
@pytest.mark.parametrize("finetune", ["lora", "full"])
@pytest.mark.parametrize(
    "setting", ["train.micro_batch_tokens=15", "train.gradient_checkpointing=true", "objective.entropy_coef=0.1"]
)
def test_each_weight_gets_the_gradient_of_the_plain_path(random_models, architecture, finetune, setting):
    config = compose("model.lora.rank=4", f"model.finetune={finetune}", "train.temperature=0.8", setting)
    fast, plain = (make_trainer(random_models[architecture], replace(config, fast_paths=x)) for x in (True, False))
    assert (fast.is_fused, plain.is_fused) == (True, False)
    sizes = [parameter.numel() for parameter in fast.parameters]
    ours, expected = (gradient(trainer, make_groups(config))[1].split(sizes) for trainer in (fast, plain))
    assert max(map(relative_difference, ours, expected)) < 1e-4
    assert relative_difference(torch.cat(ours), torch.cat(expected)) < 1e-5


@pytest.mark.parametrize("architecture", FUSED)
def test_in_bf16_every_master_weight_gets_its_gradient(random_models, architecture):
    config, folder = compose("model.finetune=full", "train.micro_batch_tokens=30"), random_models[architecture]
    trainer = make_trainer(folder, config, dtype=torch.bfloat16)
    sizes, groups = [parameter.numel() for parameter in trainer.parameters], make_groups(config)
    ours, expected = gradient(trainer, groups)[1], gradient_with(folder, replace(config, fast_paths=False), groups)[1]
    assert max(map(relative_difference, ours.split(sizes), expected.split(sizes))) < 0.4
    assert relative_difference(ours, expected) < 0.15


@pytest.mark.parametrize("fast", [True, False])
def test_beside_bf16_weights_the_adapter_and_the_loss_are_fp32_and_the_gradient_is_close(random_models, fast):
    config = replace(configured("grpo", "sequence_mean"), fast_paths=fast)
    trainer, groups = make_trainer(random_models["llama"], config, dtype=torch.bfloat16), make_groups(config)
    ours = gradient(trainer, groups)[1]
    scores = (fused if fast else padded).score(trainer.model, [groups[0][0].prompt], [groups[0][0].completion], 1.0)
    assert {ours.dtype, scores.logprobs.dtype} == {torch.float32}
    assert 1e-4 < relative_difference(ours, gradient_with(random_models["llama"], config, groups)[1]) < 0.15


@pytest.mark.parametrize("budget", [13, 35, 10**6])
def test_the_fast_path_runs_a_prompt_once_for_its_group_and_no_padding(random_models, budget):
    config, seen = configured("sft", "token_mean"), []
    config = replace(config, train=replace(config.train, micro_batch_tokens=budget))
    trainer, groups = make_trainer(random_models["llama"], config), make_groups(config)
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(len(*inputs)))
    gradient(trainer, groups)
    prompts = {sample.prompt for (sample,) in groups}
    assert sum(seen) == sum(map(len, prompts)) + sum(len(sample.completion) - 1 for (sample,) in groups)
    assert max(seen) <= budget


@pytest.mark.parametrize("budget", [30, 10**6])
def test_equal_samples_run_once_and_each_keeps_its_own_advantage(random_models, budget):
    config, seen = configured("grpo", "sequence_mean"), []
    groups = [[replace(s, completion=g[i % 2].completion) for i, s in enumerate(g)] for g in make_groups(config)]
    fast, plain = (
        make_trainer(
            random_models["llama"],
            replace(config, fast_paths=fast, train=replace(config.train, micro_batch_tokens=budget)),
        )
        for fast in (True, False)
    )
    fast.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(len(*inputs)))
    assert_same(gradient(fast, groups), gradient(plain, groups))
    once = sum(len(a.prompt) + len(a.completion) + len(b.completion) - 2 for a, b, *_ in groups)
    assert sum(seen) == 2 * once  # π_ref and π


def test_adapters_on_some_layers_alone_have_the_gradient_of_the_plain_path(random_models):
    config = compose("model.lora.rank=4", "model.lora.alpha=8", "model.lora.targets=[v_proj,gate_proj]")
    folder, groups = random_models["qwen2"], make_groups(config)
    assert_same(*(gradient_with(folder, replace(config, fast_paths=fast), groups) for fast in (True, False)))


@pytest.mark.parametrize(
    ("change", "known"),
    [
        ({"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0}}, True),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 3.0}}, True),
        ({"rope_parameters": LLAMA3}, True),
        ({"attention_bias": True, "mlp_bias": True, "head_dim": 12}, True),
        ({"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 3.0}}, False),
        ({"hidden_act": "gelu"}, False),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}, False),
    ],
)
def test_a_variant_is_computed_alike_or_left_to_the_plain_path(tmp_path, change, known):
    config = configured("grpo", "sequence_mean")
    folder = save_random_model(
        change.get("model_type", "llama"), tmp_path, **{k: v for k, v in change.items() if k != "model_type"}
    )
    fast, plain = (make_trainer(folder, replace(config, fast_paths=fast)) for fast in (True, False))
    assert (fast.is_fused, plain.is_fused) == (known, False)
    assert_same(gradient(fast, make_groups(config)), gradient(plain, make_groups(config)))


@pytest.mark.parametrize("fast", [True, False])
def test_gradient_checkpointing_recomputes_layers_and_changes_no_bit(random_models, monkeypatch, fast):
    config, calls = replace(configured("grpo", "sequence_mean"), fast_paths=fast), []
    for module in (functional, elementwise):
        monkeypatch.setattr(module, "silu", lambda x, silu=module.silu, **_: calls.append(x) or silu(x))

    def run(checkpointing, memory):
        monkeypatch.setattr(Hardware, "share", lambda *_: memory)
        calls.clear()
        train = {"gradient_checkpointing": checkpointing, "micro_batch_tokens": 35}
        _, result = gradient_with(random_models["qwen2"], config, make_groups(config), **train)
        return len(calls), result.tolist()

    (once, expected), (more, ours) = run(False, 1), run(True, 1e12)
    assert (more > once, ours == expected) == (True, True)
    assert [run(None, memory)[0] for memory in (1e12, 1)] == [once, more]
