import math
import re
from dataclasses import replace
from itertools import count

import pytest
import torch
from safetensors.torch import load_file, save_file

from ablate.cell.adapters import read_adapter
from ablate.models.device import explained_memory_errors
from ablate.models.lora import Lora
from ablate.objectives.aggregation import token_mean
from ablate.objectives.batch import Loss
from ablate.objectives.objective import Objective
from ablate.store.folder import CellFolder
from ablate.system.distributed import World
from ablate.system.errors import AblateError, NotFiniteError
from ablate.training.trainer import Trainer
from tests.support import compose, open_model, relative_difference
from tests.training.batches import (
    REWARDS,
    gradient,
    logprobs_of,
    make_groups,
    make_trainer,
    take_step,
    updates_of,
)


@pytest.fixture
def setup(random_models):
    def make(*overrides, rewards=REWARDS, objective=Objective):
        config = compose("model.lora.rank=4", "model.lora.alpha=8", *overrides)
        return make_trainer(random_models["qwen2"], config, objective(config.objective)), make_groups(config, rewards)

    return make


def weights(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.parameters])


def optimiser_steps(trainer):
    return {int(state["step"]) for state in trainer.optimizer.state.values()}


def test_a_step_is_passes_times_minibatches_updates_against_one_old_policy(setup):
    trainer, groups = setup("train.updates_per_rollout=2", "train.minibatches=3")
    assert [{s.group for s in b.samples} for b in updates_of(trainer, groups)] == [{0}, {1}, {2}] * 2
    metrics = take_step(trainer, groups, step=1, learning_rate=0.01)
    assert optimiser_steps(trainer) == {6}
    assert trainer.version == 6
    assert metrics["clipped_share"] > 0


def test_the_first_update_moves_each_weight_by_the_learning_rate(setup):
    trainer, groups = setup()
    before, (_, direction) = weights(trainer), gradient(trainer, groups)
    metrics = take_step(trainer, groups, step=1, learning_rate=0.01)
    clear = direction.abs() > 1e-4
    assert torch.allclose((weights(trainer) - before)[clear], -0.01 * direction.sign()[clear], atol=1e-4)
    assert metrics["grad_norm"] == pytest.approx(direction.norm().item(), rel=1e-4)


@pytest.mark.parametrize("limit", [0.01, None])
def test_the_optimiser_sees_the_clipped_gradient(setup, limit):
    trainer, groups = setup(f"train.max_grad_norm={limit or 'null'}")
    norm = take_step(trainer, groups, step=1, learning_rate=0.01)["grad_norm"]
    first_moment = torch.cat([state["exp_avg"].flatten() for state in trainer.optimizer.state.values()])
    assert first_moment.norm().item() / 0.1 == pytest.approx(limit or norm, rel=1e-3)


def test_the_optimiser_steps_even_when_every_sample_is_skipped(setup):
    trainer, groups = setup("objective.kl_coef=0", rewards=[[0.1] * 4])
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda *_: pytest.fail("a forward pass ran"))
    metrics = take_step(trainer, groups, step=1, learning_rate=0.01)
    assert metrics == dict.fromkeys(
        ["loss", "clipped_share", "clipped_low_share", "clipped_high_share", "grad_norm", "update_norm"], 0
    )
    assert optimiser_steps(trainer) == {1}


def test_a_step_without_a_selected_sample_is_harmless(setup):
    trainer, groups = setup("objective=raft", "objective.selection=best_correct", rewards=[[0.0, 0.1]])
    assert take_step(trainer, groups, step=1, learning_rate=0.01) == {"loss": 0, "grad_norm": 0, "update_norm": 0}


def test_an_empty_completion_makes_nothing_nan(setup):
    trainer, groups = setup()
    groups[0][1] = replace(groups[0][1], completion=())
    metrics = take_step(trainer, groups, step=1, learning_rate=0.01)
    assert all(map(math.isfinite, metrics.values()))
    assert metrics["grad_norm"] > 0


def test_a_loss_that_is_not_finite_leaves_the_weights_alone(setup):
    trainer, groups = setup("train.micro_batch_tokens=30")
    groups[2][0] = replace(groups[2][0], advantage=math.inf)
    before = weights(trainer)
    with pytest.raises(NotFiniteError, match="loss at step 7"):
        take_step(trainer, groups, step=7, learning_rate=0.01)
    assert torch.equal(weights(trainer), before)


def in_each_backward_pass(trainer, hook):
    """The hook gets the gradient of the log-probabilities, and may return another."""

    class Hooked(Objective):
        def loss(self, batch):
            batch.logprobs.register_hook(hook)
            return super().loss(batch)

    trainer.method = replace(trainer.method, objective=Hooked(trainer.method.objective.config))


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(setup):
    trainer, groups = setup()
    in_each_backward_pass(trainer, lambda grad: grad * math.nan)
    before = weights(trainer)
    with pytest.raises(NotFiniteError, match="gradient"):
        take_step(trainer, groups, step=1, learning_rate=0.01)
    assert torch.equal(weights(trainer), before)


def with_sampler(trainer, groups, shift):
    """Every other sample's sampler is off by `shift`, and the others' by the opposite."""

    def sampled(sample, shift):
        (own,) = logprobs_of(trainer, [sample])
        return replace(sample, sampler_logprobs=tuple(each + shift for each in own))

    return [[sampled(sample, shift * (-1) ** i) for i, sample in enumerate(group)] for group in groups]


def test_the_gap_is_the_mean_distance_to_the_samplers_logprobs(setup):
    trainer, groups = setup("engine.max_logprob_gap=0.3")
    assert gradient(trainer, with_sampler(trainer, groups, 0.25))[0]["logprob_gap"] == pytest.approx(0.25, abs=1e-4)


def test_samples_from_stale_weights_trip_the_guard_before_any_weight_moves(setup):
    trainer, groups = setup()
    groups = with_sampler(trainer, groups, 0.0)
    take_step(trainer, groups, step=1, learning_rate=0.01)
    before = weights(trainer)
    with pytest.raises(AblateError, match=r"At step 2, .* stale"):
        take_step(trainer, groups, step=2, learning_rate=0.01)
    assert torch.equal(weights(trainer), before)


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


def short_of_memory(trainer, calls):
    """The allocator really fails, in the backward passes with these numbers."""
    counter = count(1)
    in_each_backward_pass(trainer, lambda _: torch.empty(2**50) if next(counter) in calls else None)


def test_out_of_memory_halves_the_budget_and_gives_the_same_gradient(setup, capsys):
    trainer, groups = setup("train.micro_batch_tokens=60")
    expected = gradient(trainer, groups)
    short_of_memory(trainer, calls=(2, 4))  # each time after a micro-batch whose gradient must not count twice
    metrics, ours = gradient(trainer, groups)
    assert relative_difference(ours, expected[1]) < 1e-5
    assert metrics == pytest.approx(expected[0] | {"memory_retries": 2}, abs=1e-6)
    first, second = map(int, re.findall(r"micro_batch_tokens=(\d+)", capsys.readouterr().err))
    assert (15 < first <= 30, second <= first // 2) == (True, True)
    assert "memory_retries" not in gradient(trainer, groups)[0]


def test_a_sample_that_does_not_fit_alone_is_an_error_once_recomputing_has_failed_too(setup, capsys):
    trainer, groups = setup()
    short_of_memory(trainer, calls=range(100))
    with pytest.raises(AblateError, match="Out of memory"), explained_memory_errors():
        gradient(trainer, groups)
    assert capsys.readouterr().err.endswith("Trying again with train.gradient_checkpointing=true.\n")


def test_another_loss_gets_entropy_groups_and_rewards_from_the_same_batch(setup):
    seen = []

    class EntropyBonus(Objective):
        needs_entropy = True

        def loss(self, batch):
            seen.extend(zip(batch.groups.tolist(), batch.rewards["all"].tolist(), strict=True))
            entropy = token_mean(batch.entropy, batch)
            return Loss(-entropy, {"bonus": entropy.detach()})

    trainer, groups = setup("objective.kl_coef=0", "train.micro_batch_tokens=40", objective=EntropyBonus)
    first, second = (take_step(trainer, groups, step, learning_rate=0.01)["bonus"] for step in (1, 2))
    assert second > first
    assert {(group, round(reward, 3)) for group, reward in seen} == {(p, r) for p in range(3) for r in REWARDS[p]}


def test_a_loaded_state_brings_its_policy_version(setup):
    (trainer, groups), (other, _) = setup("train.updates_per_rollout=3"), setup()
    untrained = {name: tensor.clone() for name, tensor in other.state_dict().items()}
    take_step(trainer, groups, step=1, learning_rate=0.01)
    other.load_state_dict(trainer.state_dict())
    assert other.weights().version == 3
    assert torch.equal(weights(other), weights(trainer))
    other.load_state_dict(untrained)
    assert other.weights().version == 0


def test_saved_weights_come_back_under_their_version(setup, tmp_path):
    (trainer, groups), (other, _) = (setup("train.updates_per_rollout=2", "train.minibatches=3") for _ in range(2))
    take_step(trainer, groups, step=1, learning_rate=0.01)
    trainer.save_pretrained(tmp_path / "adapter", "base", None)
    other.load_pretrained(lambda: load_file(tmp_path / "adapter/adapter_model.safetensors"), version=6)
    assert other.version == trainer.version
    assert torch.equal(weights(other), weights(trainer))


def test_an_adapter_that_lacks_a_layer_is_refused(setup, tmp_path):
    trainer, _ = setup()
    trainer.save_pretrained(tmp_path / "adapter", "base", None)
    (tmp_path / "adapter/SHA256SUMS").unlink()
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file({name: each.clone() for name, each in list(load_file(file).items())[1:]}, file)
    with pytest.raises(AblateError, match="is damaged"):
        read_adapter(CellFolder(tmp_path), tmp_path / "adapter", 1, trainer.trainable)


def test_the_fast_path_refuses_a_trainable_weight_that_it_gives_no_gradient(random_models):
    config, name = compose("model.lora.rank=4"), "model.layers.1.mlp.up_proj.base_layer.weight"
    lora = Lora(open_model(random_models["llama"]), config.model.lora, 0)
    lora.model.get_parameter(name).requires_grad_()
    with pytest.raises(AblateError, match=f"{name} is trainable.*fast_paths=false"):
        Trainer(lora, config, World())
    assert not Trainer(lora, replace(config, fast_paths=False), World()).is_fused
