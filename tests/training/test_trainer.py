import math
import re
from dataclasses import replace
from itertools import count

import pytest
import torch

from ablate.models.device import explained_memory_errors
from ablate.objectives.aggregation import token_mean
from ablate.objectives.batch import Loss
from ablate.objectives.objective import Objective
from ablate.system.errors import AblateError, NotFiniteError
from tests.support import compose, relative_difference
from tests.training.batches import REWARDS, gradient, make_groups, make_updater


@pytest.fixture
def setup(random_models):
    def make(*overrides, rewards=REWARDS, objective=Objective):
        config = compose("model.lora.rank=4", "model.lora.alpha=8", *overrides)
        return make_updater(random_models["qwen2"], config, objective(config.objective)), make_groups(config, rewards)

    return make


def weights(updater):
    return torch.cat([parameter.detach().flatten() for parameter in updater.policy.parameters])


def optimiser_steps(updater):
    return {int(state["step"]) for state in updater.optimizer.state.values()}


def test_a_step_is_passes_times_minibatches_updates_against_one_old_policy(setup):
    updater, groups = setup("train.updates_per_rollout=2", "train.minibatches=3")
    assert [{s.group for s in b.samples} for b in updater.prepare(groups)] == [{0}, {1}, {2}]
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
    updater.policy.model.get_input_embeddings().register_forward_pre_hook(lambda *_: pytest.fail("a forward pass ran"))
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


def in_each_backward_pass(updater, hook):
    """The hook gets the gradient of the log-probabilities, and may return another."""

    def score(*arguments, score=updater.policy.score):
        scores = score(*arguments)
        if scores.logprobs.requires_grad:
            scores.logprobs.register_hook(hook)
        return scores

    updater.policy.score = score


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(setup):
    updater, groups = setup()
    in_each_backward_pass(updater, lambda grad: grad * math.nan)
    before = weights(updater)
    with pytest.raises(NotFiniteError, match="gradient"):
        updater.update(groups, step=1, learning_rate=0.01)
    assert torch.equal(weights(updater), before)


def with_sampler(updater, groups, shift):
    """Every other sample's sampler is off by `shift`, and the others' by the opposite."""

    def sampled(sample, shift):
        (own,) = updater.passes.logprobs([sample], of_reference=False)
        return replace(sample, sampler_logprobs=tuple(each + shift for each in own))

    return [[sampled(sample, shift * (-1) ** i) for i, sample in enumerate(group)] for group in groups]


def test_the_gap_is_the_mean_distance_to_the_samplers_logprobs(setup):
    updater, groups = setup("engine.max_logprob_gap=0.3")
    assert gradient(updater, with_sampler(updater, groups, 0.25))[0]["logprob_gap"] == pytest.approx(0.25, abs=1e-4)


def test_samples_from_stale_weights_trip_the_guard_before_any_weight_moves(setup):
    updater, groups = setup()
    groups = with_sampler(updater, groups, 0.0)
    updater.update(groups, step=1, learning_rate=0.01)
    before = weights(updater)
    with pytest.raises(AblateError, match=r"At step 2, .* stale"):
        updater.update(groups, step=2, learning_rate=0.01)
    assert torch.equal(weights(updater), before)


@pytest.mark.parametrize("objective", ["grpo", "reinforce"])
def test_importance_weights_are_truncated_and_leave_the_kl_term_alone(setup, objective):
    common = f"objective={objective}", "objective.kl_coef=0.5", "engine.max_logprob_gap=2"
    (plain, groups), (weighing, _) = setup(*common), setup(*common, "objective.importance_cap=2")
    groups = with_sampler(plain, groups, 1.0)
    by_hand = [
        [replace(s, advantage=s.advantage * (2 if i % 2 else 1 / math.e)) for i, s in enumerate(g)] for g in groups
    ]
    metrics, ours = gradient(weighing, groups)
    assert relative_difference(ours, gradient(plain, by_hand)[1]) < 1e-5
    assert relative_difference(ours, gradient(plain, groups)[1]) > 0.1
    assert 0 < metrics["capped_share"] < 1


def short_of_memory(updater, calls):
    """The allocator really fails, in the backward passes with these numbers."""
    counter = count(1)
    in_each_backward_pass(updater, lambda _: torch.empty(2**50) if next(counter) in calls else None)


def test_out_of_memory_halves_the_budget_and_gives_the_same_gradient(setup, capsys):
    updater, groups = setup("train.micro_batch_tokens=60")
    expected = gradient(updater, groups)
    short_of_memory(updater, calls=(2, 4))  # each time after a micro-batch whose gradient must not count twice
    metrics, ours = gradient(updater, groups)
    assert relative_difference(ours, expected[1]) < 1e-5
    assert metrics == pytest.approx(expected[0] | {"memory_retries": 2}, abs=1e-6)
    first, second = map(int, re.findall(r"micro_batch_tokens=(\d+)", capsys.readouterr().err))
    assert (15 < first <= 30, second <= first // 2) == (True, True)
    assert "memory_retries" not in gradient(updater, groups)[0]


def test_a_sample_that_does_not_fit_alone_is_an_error_once_recomputing_has_failed_too(setup, capsys):
    updater, groups = setup()
    short_of_memory(updater, calls=range(100))
    with pytest.raises(AblateError, match="Out of memory"), explained_memory_errors():
        gradient(updater, groups)
    assert capsys.readouterr().err.endswith("Trying again with train.gradient_checkpointing=true.\n")


def test_another_loss_gets_entropy_groups_and_rewards_from_the_same_batch(setup):
    seen = []

    class EntropyBonus(Objective):
        needs_entropy = True

        def loss(self, batch):
            seen.extend(zip(batch.groups.tolist(), batch.rewards["all"].tolist(), strict=True))
            entropy = token_mean(batch.entropy, batch)
            return Loss(-entropy, {"bonus": entropy.detach()})

    updater, groups = setup("objective.kl_coef=0", "train.micro_batch_tokens=40", objective=EntropyBonus)
    first, second = (updater.update(groups, step, learning_rate=0.01)["bonus"] for step in (1, 2))
    assert second > first
    assert {(group, round(reward, 3)) for group, reward in seen} == {(p, r) for p in range(3) for r in REWARDS[p]}
