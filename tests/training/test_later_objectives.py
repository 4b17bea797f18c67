"""The objectives beyond the paper against their formulas, written out loop by loop with none of the product's parts."""

from itertools import chain
from statistics import mean, stdev

import pytest
import torch

from tests.support import compose, relative_difference
from tests.training.batches import make_groups, make_trainer, take_gradient, take_step
from tests.training.test_formulas import TEMPERATURE, naive_logprobs

LIMIT = 12
# Two mixed groups, one with only right answers and one with none.
REWARDS = [[0.1, 1.1, 0.0, 1.0], [1.1, 1.0, 1.1, 1.1], [0.0, 0.0, 0.1, 0.0], [1.1, 0.1, 0.1, 0.1]]


def z(rewards):
    return [(r - mean(rewards)) / (stdev(rewards) + 1e-4) for r in rewards]


def clipped(ratio, advantage, low=0.2, high=0.2):
    return min(ratio * advantage, ratio.clip(1 - low, 1 + high) * advantage)


def ppo(sample, advantage, **bounds):
    return [clipped((new - old).exp(), advantage, **bounds) for new, old in zip(sample.new, sample.old, strict=True)]


def mixed(groups):
    return [group for group in groups if 0 < sum(s.r >= 1 for s in group) < len(group)]


def with_z(groups, reward=lambda sample: sample.r):
    return [pair for group in groups for pair in zip(group, z([reward(s) for s in group]), strict=True)]


def by_sequence(rows):
    return sum(sum(row) / len(row) for row in rows) / len(rows)


def by_token(rows):
    return sum(chain(*rows)) / sum(map(len, rows))


def grpo_neg(groups):
    def kl(sample):
        return [(ref - new).exp() - (ref - new) - 1 for new, ref in zip(sample.new, sample.ref, strict=True)]

    return by_sequence(
        [[x - 0.005 * k for x, k in zip(ppo(s, min(a, 0)), kl(s), strict=True)] for s, a in with_z(groups)]
    )


def dr_grpo(groups):
    rows = [ppo(s, s.r - mean(other.r for other in group)) for group in groups for s in group]
    return sum(chain(*rows)) / (len(rows) * LIMIT)


def dapo(groups):
    def shaped(sample):
        return sample.r - max(0, len(sample.new) - 0.8 * LIMIT) / (0.2 * LIMIT)

    assert any(shaped(s) < s.r for s in chain(*mixed(groups)))
    return by_token([ppo(s, a, high=0.28) for s, a in with_z(mixed(groups), shaped)])


def rloo(groups):
    def shaped(sample):
        return sample.r - 0.05 * float(sum(sample.old) - sum(sample.ref))

    gains = [(shaped(s) - mean(shaped(o) for o in g if o is not s)) * sum(s.new) for g in groups for s in g]
    return sum(gains) / len(gains)


def gspo(groups):
    gains = [clipped(((sum(s.new) - sum(s.old)) / len(s.new)).exp(), a, 3e-4, 4e-4) for s, a in with_z(groups)]
    return sum(gains) / len(gains)


def cispo(groups):
    pairs = with_z(mixed(groups))
    assert any((new - old).exp() > 5 for s, _ in pairs for new, old in zip(s.new, s.old, strict=True))
    return by_token(
        [[min((n - o).exp().item(), 5) * a * n for n, o in zip(s.new, s.old, strict=True)] for s, a in pairs]
    )


def reinforce_pp(groups):
    tokens = [(s, t) for s in chain(*groups) for t in range(len(s.new))]
    returns = [s.r - 0.01 * float(sum(s.old[t:]) - sum(s.ref[t:])) for s, t in tokens]
    return by_token([[clipped((s.new[t] - s.old[t]).exp(), a) for (s, t), a in zip(tokens, z(returns), strict=True)]])


def reinforce_rej(groups):
    return by_sequence([ppo(s, 1 if s.r >= 1 else -1) for s in chain(*mixed(groups))])


def raft_pp(groups):
    return by_sequence([ppo(s, 1) for s in chain(*groups) if s.r >= 1])


class Naive:
    def __init__(self, sample, trainer):
        self.sample, self.r = sample, sample.reward.total
        with torch.no_grad():
            self.old = naive_logprobs(trainer.model, sample)
            with trainer.trainable.peft.disable_adapter():
                self.ref = naive_logprobs(trainer.model, sample)


@pytest.mark.parametrize(
    "formula",
    [grpo_neg, dr_grpo, dapo, rloo, gspo, cispo, reinforce_pp, reinforce_rej, raft_pp],
    ids=lambda f: f.__name__,
)
def test_it_has_the_loss_and_the_gradient_of_its_formula_off_policy(random_models, formula):
    config = compose(
        *(f"objective={formula.__name__}", "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40"),
        *(f"train.max_new_tokens={LIMIT}", f"train.temperature={TEMPERATURE}", "train.updates_per_rollout=2"),
    )
    trainer = make_trainer(random_models["qwen2"], config)
    groups = make_groups(config, REWARDS, trainer=trainer)
    naive = [[Naive(sample, trainer) for sample in group] for group in groups]
    minibatch = trainer.minibatches(groups)[0]
    trainer.forward_backward(minibatch, step=1)
    if formula is gspo:  # any update along the gradient would leave every completion clipped
        for parameter in trainer.parameters[::2]:
            parameter.grad *= -1
    trainer.optim_step(learning_rate=0.01)

    metrics, ours = trainer.forward_backward(minibatch, step=1), take_gradient(trainer.parameters)
    for each in chain(*naive):
        each.new = naive_logprobs(trainer.model, each.sample)
    loss = -formula(naive)
    loss.backward()
    assert relative_difference(ours, take_gradient(trainer.parameters)) < 2e-5
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4, abs=1e-5)
    assert "clipped_share" not in metrics if formula is rloo else 0 < metrics["clipped_share"] < 1


def test_minibatches_are_filled_with_the_groups_that_are_selected(random_models):
    config = compose("objective=reinforce_rej", "model.lora.rank=4", "train.minibatches=2")
    groups = make_groups(config, [REWARDS[0], REWARDS[1], REWARDS[3], REWARDS[2]])
    minibatches = make_trainer(random_models["qwen2"], config).minibatches(groups)
    assert [{sample.group for sample in each.samples} for each in minibatches] == [{0}, {2}]


def test_an_empty_minibatch_does_not_thin_out_the_metrics(random_models):
    def loss(minibatches):
        config = compose("objective=reinforce_rej", "model.lora.rank=4", f"train.minibatches={minibatches}")
        return take_step(make_trainer(random_models["qwen2"], config), make_groups(config, REWARDS[1:]), 1, 0.01)[
            "loss"
        ]

    assert loss(2) == pytest.approx(loss(1)) == pytest.approx(0.5)


def test_a_step_without_a_selected_group_is_an_update_with_no_gradient(random_models):
    config = compose("objective=dapo", "model.lora.rank=4", "objective.baseline=batch_mean")
    metrics = take_step(make_trainer(random_models["qwen2"], config), make_groups(config, REWARDS[1:3]), 1, 0.01)
    assert (metrics["loss"], metrics["grad_norm"]) == (0, 0)
