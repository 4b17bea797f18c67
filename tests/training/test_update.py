import math
from dataclasses import replace

import pytest
import torch

from ablate.errors import NotFiniteError
from ablate.objectives.aggregation import token_mean
from ablate.objectives.batch import Loss
from ablate.objectives.objective import Objective
from tests.support import compose
from tests.training.batches import REWARDS, gradient, make_groups, make_updater


@pytest.fixture
def setup(random_models):
    def make(*overrides, rewards=REWARDS):
        config = compose("model.lora.rank=4", "model.lora.alpha=8", *overrides)
        return make_updater(random_models["qwen2"], config), make_groups(config, rewards)

    return make


def weights(updater):
    return torch.cat([parameter.detach().flatten() for parameter in updater.policy.parameters])


def optimiser_steps(updater):
    return {int(state["step"]) for state in updater.optimizer.state.values()}


def test_a_step_is_passes_times_minibatches_updates_against_one_old_policy(setup):
    updater, groups = setup("train.updates_per_rollout=2", "train.minibatches=3")
    assert [{s.group for m in b.micro_batches for s in m.samples} for b in updater.prepare(groups)] == [{0}, {1}, {2}]
    metrics = updater.update(groups, step=1, learning_rate=0.01)
    assert optimiser_steps(updater) == {6}
    assert metrics["clipped_share"] > 0


def test_the_first_update_moves_each_weight_by_the_learning_rate(setup):
    updater, groups = setup()
    before, (_, direction) = weights(updater), gradient(updater, groups)
    metrics = updater.update(groups, step=1, learning_rate=0.01)
    clear = direction.abs() > 1e-4
    assert torch.allclose((weights(updater) - before)[clear], -0.01 * direction.sign()[clear], atol=1e-4)
    assert metrics["grad_norm"] == pytest.approx(direction.norm().item(), rel=1e-4)


@pytest.mark.parametrize("limit", [0.01, None])
def test_the_optimiser_sees_the_clipped_gradient(setup, limit):
    updater, groups = setup(f"train.max_grad_norm={limit or 'null'}")
    norm = updater.update(groups, step=1, learning_rate=0.01)["grad_norm"]
    first_moment = torch.cat([state["exp_avg"].flatten() for state in updater.optimizer.state.values()])
    assert first_moment.norm().item() / 0.1 == pytest.approx(limit or norm, rel=1e-3)


def test_the_optimiser_steps_even_when_every_sample_is_skipped(setup):
    updater, groups = setup("objective.kl_coef=0", rewards=[[0.1] * 4])
    updater.policy.model.base_model.register_forward_pre_hook(lambda *_: pytest.fail("a forward pass ran"))
    metrics = updater.update(groups, step=1, learning_rate=0.01)
    assert metrics == {"loss": 0, "clipped_share": 0, "grad_norm": 0}
    assert optimiser_steps(updater) == {1}


def test_a_step_without_a_selected_sample_is_harmless(setup):
    updater, groups = setup("objective=raft", "objective.selection=best_correct", rewards=[[0.0, 0.1]])
    assert updater.update(groups, step=1, learning_rate=0.01) == {"loss": 0, "grad_norm": 0}


def test_an_empty_completion_makes_nothing_nan(setup):
    updater, groups = setup()
    groups[0][1] = replace(groups[0][1], completion=())
    metrics = updater.update(groups, step=1, learning_rate=0.01)
    assert all(map(math.isfinite, metrics.values()))
    assert metrics["grad_norm"] > 0


def test_a_loss_that_is_not_finite_leaves_the_weights_alone(setup):
    updater, groups = setup("train.micro_batch_tokens=30")
    groups[2][0] = replace(groups[2][0], advantage=math.inf)
    before = weights(updater)
    with pytest.raises(NotFiniteError, match="loss at step 7"):
        updater.update(groups, step=7, learning_rate=0.01)
    assert torch.equal(weights(updater), before)


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(setup):
    updater, groups = setup()
    updater.policy.parameters[0].register_hook(lambda grad: grad * math.nan)
    before = weights(updater)
    with pytest.raises(NotFiniteError, match="gradient"):
        updater.update(groups, step=1, learning_rate=0.01)
    assert torch.equal(weights(updater), before)


def test_the_gap_is_the_mean_distance_to_the_samplers_logprobs(setup):
    updater, groups = setup()

    def sampled(sample, shift):
        own = updater.policy.score([sample], temperature=1.0).logprobs[0]
        return replace(sample, sampler_logprobs=tuple((own + shift).tolist()))

    groups = [[sampled(sample, 0.25 * (-1) ** i) for i, sample in enumerate(group)] for group in groups]
    assert gradient(updater, groups)[0]["logprob_gap"] == pytest.approx(0.25, abs=1e-4)


def test_another_loss_gets_entropy_groups_and_rewards_from_the_same_batch(setup):
    seen = []

    class EntropyBonus(Objective):
        def loss(self, batch):
            seen.extend(zip(batch.groups.tolist(), batch.rewards["all"].tolist(), strict=True))
            entropy = token_mean(batch.entropy, batch)
            return Loss(-entropy, {"bonus": entropy.detach()})

    updater, groups = setup("objective.kl_coef=0", "train.micro_batch_tokens=40")
    updater.objective = EntropyBonus(updater.objective.parts, needs_entropy=True)
    first, second = (updater.update(groups, step, learning_rate=0.01)["bonus"] for step in (1, 2))
    assert second > first
    assert {(group, round(reward, 3)) for group, reward in seen} == {(p, r) for p in range(3) for r in REWARDS[p]}
