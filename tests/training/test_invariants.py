"""What must not change the gradient."""

import random
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ablate.training.sources import weigh
from tests.support import compose, relative_difference
from tests.training.batches import REWARDS, gradient, make_groups, make_updater

objectives = st.sampled_from(["grpo", "grpo_pos", "rgra", "reinforce", "raft", "sft"])
aggregations = st.sampled_from(["sequence_mean", "token_mean", "constant"])
seeds = st.integers(0, 2**16)
# The first group always has a spread, so that there is a gradient to compare.
reward_tables = st.lists(st.lists(st.sampled_from([0.0, 0.1, 1.0, 1.1]), min_size=4, max_size=4), max_size=3).map(
    lambda rows: [REWARDS[0], *rows]
)
quick = settings(max_examples=15)


@cache
def configured(objective, aggregation):
    lora = "model.lora.rank=4", "model.lora.alpha=8"
    return compose(f"objective={objective}", f"objective.aggregation={aggregation}", *lora)


def gradient_with(folder, config, groups, **train):
    return gradient(make_updater(folder, replace(config, train=replace(config.train, **train))), groups)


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
        shuffled = weigh(shuffled, config.objective, seed=0, step=1)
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


def test_gradient_checkpointing_recomputes_layers_and_changes_nothing(random_models):
    config, results, calls = configured("grpo", "sequence_mean"), [], []
    for checkpointing in (False, True):
        train = replace(config.train, gradient_checkpointing=checkpointing)
        updater = make_updater(random_models["qwen2"], replace(config, train=train))
        updater.policy.model.model.layers[0].mlp.register_forward_pre_hook(
            lambda *_, on=checkpointing: calls.append(on)
        )
        results.append(gradient(updater, make_groups(config)))
    assert_same(*results)
    assert calls.count(True) > calls.count(False)
