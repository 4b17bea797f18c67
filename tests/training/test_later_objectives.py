"""The objectives beyond the paper against their formulas, written out loop by loop with none of the product's parts."""

import math
import random
from dataclasses import replace
from itertools import chain
from statistics import mean, stdev

import pytest
import torch

from tests.support import compose, relative_difference
from tests.training.batches import (
    backward,
    logprobs_of,
    make_groups,
    make_trainer,
    take_gradient,
    take_step,
    updates_of,
    with_advantages,
)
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
    return by_sequence([less_kl(s, ppo(s, min(a, 0))) for s, a in with_z(groups)])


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


def kl(sample):
    return [(ref - new).exp() - (ref - new) - 1 for new, ref in zip(sample.new, sample.ref, strict=True)]


def ratios(sample):
    return [(new - old).exp() for new, old in zip(sample.new, sample.old, strict=True)]


def less_kl(sample, row):
    return [x - 0.005 * k for x, k in zip(row, kl(sample), strict=True)]


def trl_grpo(groups):
    return by_token(
        [[x - 0.005 * r * k for x, r, k in zip(ppo(s, a), ratios(s), kl(s), strict=True)] for s, a in with_z(groups)]
    )


def dual_clip(groups):
    return by_sequence([less_kl(s, [max(x, 1.5 * a) if a < 0 else x for x in ppo(s, a)]) for s, a in with_z(groups)])


def top_entropy(groups):
    entropies = sorted(float(h) for s in chain(*groups) for h in s.old_entropy)
    least = entropies[math.ceil(0.8 * (len(entropies) - 1))] - 1e-5
    rows = [(s, [x * (h >= least) for x, h in zip(ppo(s, a), s.old_entropy, strict=True)]) for s, a in with_z(groups)]
    return by_sequence([less_kl(*each) for each in rows])


def clip_cov(groups):
    """With a share of 1, every eligible token is dropped, so no draw has to be repeated here."""
    tokens = [(a, float(old)) for s, a in with_z(groups) for old in s.old]
    mean_a, mean_old = map(mean, zip(*tokens, strict=True))
    rows = [
        (s, [x * (not 1 < (a - mean_a) * (old - mean_old) < 5) for x, old in zip(ppo(s, a), s.old, strict=True)])
        for s, a in with_z(groups)
    ]
    assert any(1 < (a - mean_a) * (old - mean_old) < 5 for a, old in tokens)
    return by_sequence([less_kl(*each) for each in rows])


def dppo(groups):
    def gain(a, new, old):
        has_left = new.exp() - old.exp() > 0.003 if a > 0 else old.exp() - new.exp() > 0.003
        return 0 if has_left else a * min((new - old).exp().item(), 20) * new

    return by_token([[gain(a, *each) for each in zip(s.new, s.old, strict=True)] for s, a in with_z(groups)])


def sapo(groups):
    def gain(a, ratio):
        tau = 1.0 if a > 0 else 1.05
        return a * 4 / tau / (1 + (-tau * (ratio - 1)).exp())

    return by_sequence([[gain(a, ratio) for ratio in ratios(s)] for s, a in with_z(groups)])


def gdpo(groups):
    sums = [
        sum(each)
        for g in groups
        for each in zip(z([0.1 * (s.r % 1 > 0) for s in g]), z([s.r // 1 for s in g]), strict=True)
    ]
    return by_sequence([less_kl(s, ppo(s, a)) for s, a in zip(chain(*groups), z(sums), strict=True)])


def maxrl(groups):
    means = [mean(s.r for s in group) for group in groups]
    return by_token([ppo(s, (s.r - m) / (m + 1e-6)) for group, m in zip(groups, means, strict=True) for s in group])


def scalerl(groups):
    kept = [group for group in groups if len({s.r for s in group}) > 1]
    assert len(kept) < len(groups)
    spread = stdev(s.r for s in chain(*kept)) + 1e-4

    def row(s, group):
        a = (s.r - mean(other.r for other in group)) / spread
        return [min(ratio.item(), 5) * a * new for ratio, new in zip(ratios(s), s.new, strict=True)]

    return sum(by_token([row(s, group) for s in group]) for group in kept) / len(kept)


def entropy_bonus(groups):
    rows = [(s, [x + 0.1 * h for x, h in zip(ppo(s, a), s.entropy, strict=True)]) for s, a in with_z(groups)]
    return by_sequence([less_kl(*each) for each in rows])


def mask_truncated(groups):
    return by_sequence([[0] if s.sample.truncated else less_kl(s, ppo(s, a)) for s, a in with_z(groups)])


def corrected(level, mode):
    def formula(groups):
        def weights(s):
            found = [math.exp(old - sampler) for old, sampler in zip(s.old, s.sample.sampler_logprobs, strict=True)]
            found = found if level == "token" else [math.prod(found)] * len(found)
            return [each if each <= 1.002 else 1.002 if mode == "truncate" else 0 for each in found]

        rows = [(s, [w * x for w, x in zip(weights(s), ppo(s, a), strict=True)]) for s, a in with_z(groups)]
        return by_sequence([less_kl(*each) for each in rows])

    return formula


CAP = "objective.importance_cap=1.002"
NAMED = grpo_neg, dr_grpo, dapo, rloo, gspo, cispo, reinforce_pp, reinforce_rej, raft_pp
NAMED += trl_grpo, top_entropy, sapo, gdpo, maxrl, scalerl
RECIPES = {
    **{f"objective={formula.__name__}": formula for formula in NAMED},
    "objective=clip_cov objective.clip_cov_share=1": clip_cov,
    "objective=dppo objective.probability_margin=0.003": dppo,
    "objective=dual_clip objective.dual_clip=1.5": dual_clip,
    "objective.entropy_coef=0.1": entropy_bonus,
    "objective.mask_truncated=true": mask_truncated,
    **{
        f"{CAP} objective.importance_level={level} objective.importance_mode={mode}": corrected(level, mode)
        for level in ("token", "sequence")
        for mode in ("truncate", "mask")
    },
}


def naive_entropy(model, sample):
    logits = model(input_ids=torch.tensor([sample.prompt + sample.completion])).logits[0, len(sample.prompt) - 1 : -1]
    return torch.distributions.Categorical(logits=logits / TEMPERATURE).entropy()


def varied_groups(config, trainer):
    """Rewards in two parts, some completions that were cut off, and a sampler that is slightly off."""
    rng, groups = random.Random(0), []
    for group in make_groups(compose(), [*REWARDS, [0.1] * 4]):
        groups.append([])
        for index, (sample, own) in enumerate(zip(group, logprobs_of(trainer, group), strict=True)):
            total = sample.reward.total
            reward = replace(sample.reward, parts={"format": 0.1 * (total % 1 > 0), "correct": total // 1})
            sampler = tuple(each + rng.choice([-0.005, 0.0003, 0.005]) for each in own)
            groups[-1].append(replace(sample, reward=reward, truncated=index == 1, sampler_logprobs=sampler))
    return with_advantages(groups, config, trainer)


class Naive:
    def __init__(self, sample, trainer):
        self.sample, self.r = sample, sample.reward.total
        with torch.no_grad():
            self.old, self.old_entropy = naive_logprobs(trainer.model, sample), naive_entropy(trainer.model, sample)
            with trainer.trainable.peft.disable_adapter():
                self.ref = naive_logprobs(trainer.model, sample)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_has_the_loss_and_the_gradient_of_its_formula_on_and_off_policy(random_models, recipe):
    """The naive side has no micro-batches, so this also shows that their size does not matter."""
    formula, config = (
        RECIPES[recipe],
        compose(
            *(*recipe.split(), "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40"),
            *(f"train.max_new_tokens={LIMIT}", f"train.temperature={TEMPERATURE}", "train.updates_per_rollout=2"),
        ),
    )
    trainer = make_trainer(random_models["qwen2"], config)
    groups = varied_groups(config, trainer)
    naive = [[Naive(sample, trainer) for sample in group] for group in groups]
    minibatch, clipped_shares = updates_of(trainer, groups)[0], []
    for _ in range(2):
        for each in chain(*naive):
            each.new = naive_logprobs(trainer.model, each.sample)
            each.entropy = naive_entropy(trainer.model, each.sample) if formula is entropy_bonus else None
        (loss := -formula(naive)).backward()
        expected, metrics = take_gradient(trainer.parameters), backward(trainer, minibatch)
        assert relative_difference(torch.cat([each.grad.flatten() for each in trainer.parameters]), expected) < 2e-5
        assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4, abs=1e-5)
        clipped_shares.append(metrics.get("clipped_share"))
        if formula is gspo:  # any update along the gradient would leave every completion clipped
            for parameter in trainer.parameters[::2]:
                parameter.grad *= -1
        trainer.optim_step(learning_rate=0.01)
    assert clipped_shares == [None] * 2 if formula in (rloo, sapo) else clipped_shares[0] == 0 < clipped_shares[1] < 1
    if formula is dual_clip:
        assert any(a < 0 and max(ratios(s)) > 1.5 for s, a in with_z(naive))


def test_clip_cov_drops_its_share_of_the_tokens_and_at_least_one(random_models):
    def dropped(share, seed=0):
        config = compose("objective=clip_cov", f"objective.clip_cov_share={share}", f"seed={seed}", "model.lora.rank=4")
        groups = make_groups(config, REWARDS, trainer=make_trainer(random_models["qwen2"], config))
        weights = [weight for sample in chain(*groups) for weight in sample.token_weights]
        return {index for index, weight in enumerate(weights) if not weight}, len(weights)

    (few, tokens), (eligible, _) = dropped(0.03), dropped(1)
    assert (len(few), few < eligible, len(dropped(2e-4)[0])) == (int(0.03 * tokens), True, 1)
    assert dropped(0.03)[0] == few != dropped(0.03, seed=1)[0]


def test_minibatches_are_filled_with_the_groups_that_are_selected(random_models):
    config = compose("objective=reinforce_rej", "model.lora.rank=4", "train.minibatches=2")
    groups = make_groups(config, [REWARDS[0], REWARDS[1], REWARDS[3], REWARDS[2]])
    minibatches = updates_of(make_trainer(random_models["qwen2"], config), groups)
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
