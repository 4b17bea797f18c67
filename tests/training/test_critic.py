"""GAE and the critic's loss against naive loops, with and without tokens that the policy did not sample."""

import random
from dataclasses import replace
from statistics import fmean, stdev

import pytest
import torch

from ablate.models.source import resolve
from ablate.training.critic import Critic, value_updates
from ablate.training.scorers import VALUE_TARGETS, VALUES
from tests.support import compose, relative_difference, slow
from tests.training.batches import logprobs_of, make_groups, make_trainer, take_gradient, with_masked_turns

SMALL = "objective=ppo", "model.lora.rank=4", "model.lora.alpha=8"


def with_critic(folder, config, world=None):
    """A policy, and a critic whose weights have moved off their start."""
    policy = make_trainer(folder, config, world=world)
    critic = Critic(resolve(str(folder), None), policy)
    move(critic, by=0.03, seed=2)
    policy.method = replace(policy.method, scorers=[*policy.method.scorers, critic])
    return policy, critic


@torch.no_grad()
def move(critic, by, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in critic.trainer.parameters:
        weight += by * torch.randn(weight.shape, generator=generator)
    critic.trainer.set_version(critic.trainer.version + 1)


def naive_values(critic, sample):
    """The head's output before each sampled token, by transformers' own pass over this one sample."""
    weights = critic.trainer.named_parameters
    states = critic.trainer.model.base_model(torch.tensor([sample.prompt + sample.completion])).last_hidden_state[0]
    values = states[len(sample.prompt) - 1 : -1] @ weights["value_head.weight"][0] + weights["value_head.bias"]
    return values[list(sample.loss_mask)] if sample.loss_mask else values


def naive_gae(rewards, values, gamma, lambda_):
    following = [*values[1:], 0.0]
    deltas = [reward + gamma * after - value for reward, value, after in zip(rewards, values, following, strict=True)]
    return [sum((gamma * lambda_) ** k * delta for k, delta in enumerate(deltas[t:])) for t in range(len(deltas))]


def rewarded(masked):
    groups = make_groups(compose())
    return with_masked_turns(groups) if masked else groups


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kl_in", ["loss", "return"])
def test_the_advantages_and_targets_are_those_of_gae(random_models, masked, kl_in):
    settings = "objective.gae_gamma=0.9", "objective.gae_lambda=0.8", "objective.kl_coef=0.3"
    policy, critic = with_critic(random_models["llama"], compose(*SMALL, *settings, f"objective.kl_in={kl_in}"))
    samples = [sample for group in policy.method.samples(rewarded(masked), step=1) for sample in group]
    expected = []
    for sample in samples:
        own, reference = (sample.sampled(logprobs_of(policy, [sample], frozen)[0]) for frozen in (False, True))
        rewards = [-0.3 * (new - old) if kl_in == "return" else 0.0 for new, old in zip(own, reference, strict=True)]
        rewards[-1] += sample.reward.total
        values = naive_values(critic, sample).tolist()
        expected.append(naive_gae(rewards, values, gamma=0.9, lambda_=0.8))
        targets = [value + advantage for value, advantage in zip(values, expected[-1], strict=True)]
        assert sample.sampled(sample.scores[VALUE_TARGETS]) == pytest.approx(targets, abs=1e-4)
    everything = [advantage for row in expected for advantage in row]
    mean, std = fmean(everything), stdev(everything)
    for sample, row in zip(samples, expected, strict=True):
        whitened = [(advantage - mean) / (std + 1e-4) for advantage in row]
        assert sample.sampled(sample.token_advantages) == pytest.approx(whitened, abs=1e-4)


def test_a_reward_on_an_inserted_token_counts_for_the_sampled_one_before_it(random_models):
    config = compose(*SMALL, "objective.gae_gamma=0.5", "objective.scale=none")
    policy, critic = with_critic(random_models["llama"], config)
    draw, groups = random.Random(0), rewarded(masked=True)
    for group in groups:
        for place, sample in enumerate(group):
            by_token = tuple(draw.random() for _ in sample.completion)
            parts = {**sample.reward.parts, "dense": sum(by_token)}
            group[place] = replace(sample, reward=replace(sample.reward, parts=parts, by_token=by_token))
    for sample in (sample for group in policy.method.samples(groups, step=1) for sample in group):
        rewards = []
        for reward, is_sampled in zip(sample.reward.by_token, sample.loss_mask, strict=True):
            rewards += [0.0] if is_sampled else []
            rewards[-1] += reward
        rewards[-1] += sample.reward.parts["all"]
        expected = naive_gae(rewards, naive_values(critic, sample).tolist(), gamma=0.5, lambda_=1.0)
        assert sample.sampled(sample.token_advantages) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", "train.micro_batch_tokens=4096"),
        ("llama", "train.micro_batch_tokens=20 model.finetune=full"),
        ("qwen2", "train.micro_batch_tokens=20 fast_paths=false"),
        slow("qwen2", "model.finetune=full train.gradient_checkpointing=true"),
        slow("gemma2", "train.micro_batch_tokens=40"),
    ],
)
def test_the_value_loss_and_its_gradient_are_those_of_the_formula(random_models, architecture, settings, monkeypatch):
    config = compose(*SMALL, "objective.value_clip=0.1", *settings.split())
    policy, critic = with_critic(random_models[architecture], config)
    groups = policy.method.samples(rewarded(masked=True), step=1)
    move(critic, by=0.02, seed=3)
    with critic.updating(groups, config, step=1) as finish:
        ours = take_gradient(critic.trainer.parameters)
        monkeypatch.setattr(critic.trainer, "optim_step", lambda rate: {"grad_norm": 0.0})
        metrics = finish()

    errors, clipped = [], 0
    for sample in (sample for group in groups for sample in group):
        before, targets = sample.sampled(sample.scores[VALUES]), sample.sampled(sample.scores[VALUE_TARGETS])
        for value, old, target in zip(naive_values(critic, sample), before, targets, strict=True):
            free, bounded = (value - target) ** 2, (value.clamp(old - 0.1, old + 0.1) - target) ** 2
            errors.append(max(free, bounded))
            clipped += bool(bounded > free)
    loss = sum(errors) / len(errors) / 2
    loss.backward()
    assert 0 < clipped < len(errors)
    assert metrics["value_clipped_share"] == pytest.approx(clipped / len(errors))
    assert metrics["value_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert metrics["critic_tokens"] == 2 * len(errors)
    assert relative_difference(ours, take_gradient(critic.trainer.parameters)) < 1e-4


def test_the_critic_learns_from_every_scored_sample_and_from_no_other(random_models):
    config = compose(*SMALL, "objective.selection=best")
    policy, _ = with_critic(random_models["llama"], config)
    groups = rewarded(masked=False)
    groups[0][0] = replace(groups[0][0], reward=replace(groups[0][0].reward, is_scored=False))
    groups = policy.method.samples(groups, step=1)
    (update,) = value_updates(groups, config, step=1)
    assert len(update.samples) == 11
    assert all(torch.tensor(sample.token_advantages).isfinite().all() for group in groups for sample in group)


def test_the_critics_minibatches_are_dealt_as_the_policys_are(random_models):
    config = compose(*SMALL, "train.minibatches=4", "train.minibatch_by=completion")
    policy, _ = with_critic(random_models["llama"], config)
    groups = policy.method.samples(rewarded(masked=False), step=1)

    def completions(updates):
        return [[sample.completion for sample in update.samples] for update in updates]

    assert completions(value_updates(groups, config, step=1)) == completions(policy.method.updates(groups, step=1))
