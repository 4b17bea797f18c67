"""Tokens that the policy did not sample are context: nothing is trained on them, and nothing counts them."""

from dataclasses import replace

import pytest
import torch

from ablate.training.metrics import rollout_metrics
from tests.support import compose, relative_difference
from tests.training.batches import (
    backward,
    logprobs_of,
    make_groups,
    make_trainer,
    take_gradient,
    updates_of,
    with_advantages,
)

RECIPES = [
    "grpo",
    "gspo",
    "dapo",
    "reinforce_pp",
    "top_entropy",
    "scalerl",
    "grpo objective.entropy_coef=0.1 objective.importance_cap=2 objective.importance_level=sequence",
]


def metrics_and_gradient(folder, config, tail):
    """Each completion ends in `tail`, which is masked. A causal model cannot see it from the tokens before."""
    trainer, groups = make_trainer(folder, config), []
    for group in make_groups(compose()):
        episodes = []
        for sample, own in zip(group, logprobs_of(trainer, group), strict=True):
            episode = replace(
                sample,
                completion=sample.completion + tail,
                loss_mask=(True,) * len(own) + (False,) * len(tail) if tail else None,
                sampler_logprobs=tuple(value + 0.001 for value in own) + (0.0,) * len(tail),
            )
            episodes.append(episode)
        groups.append(episodes)
    samples = with_advantages(groups, config, trainer)
    update = updates_of(trainer, samples)[0]
    with torch.no_grad():  # off policy, so that ratios matter
        for parameter in trainer.parameters:
            parameter *= 1.01
    trainer.set_version(1)
    return backward(trainer, update) | rollout_metrics(samples), take_gradient(trainer.parameters)


@pytest.mark.parametrize("recipe", RECIPES)
def test_masked_tokens_change_neither_the_gradient_nor_a_metric(random_models, recipe):
    small = "model.lora.rank=4", "model.lora.alpha=8", "train.max_new_tokens=12", "train.updates_per_rollout=2"
    config = compose(*f"objective={recipe}".split(), *small, "train.rollout_lag=0")
    expected_metrics, expected = metrics_and_gradient(random_models["llama"], config, tail=())
    metrics, ours = metrics_and_gradient(random_models["llama"], config, tail=(9, 200, 31))
    assert relative_difference(ours, expected) < 1e-4
    assert metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-5)
