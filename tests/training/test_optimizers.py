from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from ablate import load_results
from ablate.models.layers import hidden_matrices
from ablate.system.errors import AblateError
from ablate.training import optimizers
from ablate.training.trainer import VERSION_KEY
from tests.support import compose, slow
from tests.training.batches import gradient, make_groups, make_trainer

SETTINGS = {
    "adamw": ["train.adam_beta1=0.8", "train.adam_beta2=0.9", "train.adam_epsilon=1e-6"],
    "sgd": ["train.optimizer=sgd"],
    "sgd_with_momentum": ["train.optimizer=sgd", "train.sgd_momentum=0.8"],
    "muon": ["train.optimizer=muon", "train.muon_momentum=0.8"],
}
RATE, DECAY = 0.01, 0.3


@pytest.fixture
def trainer_with(random_models):
    def make(*overrides):
        config = compose("model.lora.rank=4", f"train.weight_decay={DECAY}", "train.max_grad_norm=null", *overrides)
        return make_trainer(random_models["qwen2"], config)

    return make


def set_gradients(parameters, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.shape, generator=generator)


def update(trainer):
    set_gradients(trainer.parameters, seed=trainer.version)
    return trainer.optim_step(RATE)


def copy_of(tensors):
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def torch_optimizers(kind, weights):
    common = {"lr": RATE, "weight_decay": DECAY}
    if kind == "adamw":
        return [torch.optim.AdamW(weights.values(), betas=(0.8, 0.9), eps=1e-6, **common)]
    if kind != "muon":
        return [torch.optim.SGD(weights.values(), momentum=0.0 if kind == "sgd" else 0.8, **common)]
    hidden = [weight for name, weight in weights.items() if ".layers." in name and weight.dim() == 2]
    others = [weight for name, weight in weights.items() if ".layers." not in name or weight.dim() != 2]
    muon = torch.optim.Muon(hidden, momentum=0.8, adjust_lr_fn="match_rms_adamw", **common)
    return [muon, torch.optim.AdamW(others, **common)] if others else [muon]


@pytest.mark.parametrize("finetune", ["lora", "full"])
@pytest.mark.parametrize("kind", SETTINGS)
def test_each_optimiser_equals_torchs_own(trainer_with, monkeypatch, kind, finetune):
    monkeypatch.setattr(optimizers, "BLOCK_SIZE", 1000)
    trainer = trainer_with(*SETTINGS[kind], f"model.finetune={finetune}")
    expected = copy_of(trainer.named_parameters)
    theirs = torch_optimizers(kind, expected)
    for seed in range(3):
        update(trainer)
        set_gradients(expected.values(), seed)
        for optimizer in theirs:
            optimizer.step()
    torch.testing.assert_close(copy_of(trainer.named_parameters), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", SETTINGS)
def test_each_optimiser_resumes_exactly_with_its_policy_version(trainer_with, kind, restarts):
    unbroken, resumed = (trainer_with(*SETTINGS[kind], "model.finetune=full") for _ in range(2))
    update(unbroken)
    if restarts:
        unbroken.restart_optimizer(unbroken.method.config.train)
    update(unbroken)
    resumed.load_state_dict(copy_of(unbroken.state_dict()))
    assert resumed.version == 2
    update(unbroken)
    update(resumed)
    assert_same_state(resumed, unbroken)


def test_the_version_is_stored_only_where_adam_has_not_counted_it(trainer_with):
    trainer = trainer_with()
    update(trainer)
    assert VERSION_KEY not in trainer.state_dict()
    trainer.restart_optimizer(trainer.method.config.train)
    assert trainer.state_dict()[VERSION_KEY] == 1


def test_later_settings_keep_the_state_and_outlast_loading(trainer_with):
    later = "train.adam_beta1=0.5", "train.weight_decay=0", "train.max_grad_norm=0.1"
    configured, built_so = trainer_with(), trainer_with(*later)
    update(configured)
    built_so.load_state_dict(copy_of(configured.state_dict()))
    configured.configure(built_so.method.config.train)
    update(configured)
    update(built_so)
    assert_same_state(configured, built_so)


def test_another_optimiser_needs_a_restart_and_refuses_the_old_state(trainer_with):
    trainer = trainer_with()
    update(trainer)
    of_adam, sgd = copy_of(trainer.state_dict()), replace(trainer.method.config.train, optimizer="sgd")
    with pytest.raises(AblateError, match="from adamw to sgd"):
        trainer.configure(sgd)
    trainer.restart_optimizer(sgd)
    assert trainer.version == 1
    with pytest.raises(AblateError, match="another optimiser than sgd"):
        trainer.load_state_dict(of_adam)


@pytest.mark.parametrize("kind", SETTINGS)
def test_the_size_of_an_update_and_of_the_state_are_the_true_ones(trainer_with, monkeypatch, kind):
    monkeypatch.setattr(optimizers, "BLOCK_SIZE", 1000)
    trainer = trainer_with(*SETTINGS[kind], "model.finetune=full")
    before = parameters_to_vector(trainer.parameters)
    metrics = update(trainer)
    change = parameters_to_vector(trainer.parameters) - before
    assert metrics["update_norm"] == pytest.approx(change.norm().item(), rel=1e-5)

    held = sum(
        tensor.numel() for state in trainer.optimizer.state.values() for tensor in state.values() if tensor.dim()
    )
    hidden = sum(trainer.named_parameters[name].numel() for name in hidden_matrices(trainer.model))
    assert optimizers.state_size(trainer.method.config.train, weights=len(before), hidden=hidden) == held


def test_k1_in_the_loss_has_the_gradient_of_a_constant_negative_advantage(trainer_with):
    with_k1 = trainer_with("objective=reinforce", "objective.kl_estimator=k1", "objective.kl_coef=0.5")
    plain = trainer_with("objective=reinforce", "objective.kl_coef=0")
    groups = make_groups(plain.method.config)
    lowered = [[replace(sample, advantage=sample.advantage - 0.5) for sample in group] for group in groups]
    torch.testing.assert_close(gradient(with_k1, groups)[1], gradient(plain, lowered)[1])


@pytest.mark.parametrize(
    ("optimizer", "finetune", "rate"),
    [("adamw", "lora", 1e-5), ("adamw", "full", 1e-6), ("sgd", "full", 0.1), slow("muon", "lora", 1e-5)],
)
def test_the_default_rate_follows_the_optimiser(optimizer, finetune, rate):
    assert compose(f"train.optimizer={optimizer}", f"model.finetune={finetune}").train.learning_rate == rate


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["grpo", "sft"])
def test_each_optimiser_gains_15_points_at_its_default_rate(ablate, objective):
    tested = "model=tiny", "eval=toy_validation", "eval.limit=300"
    assert ablate(*tested, "objective=base").code == 0
    for optimizer in ("adamw", "sgd", "muon"):
        for finetune in ("lora", "full"):
            settings = f"train.optimizer={optimizer}", f"model.finetune={finetune}", f"label={optimizer}_{finetune}"
            assert ablate(*tested, f"objective={objective}", *settings).code == 0
    accuracy = load_results().set_index("cell").accuracy.sort_index()
    print(accuracy)
    assert len(accuracy) == 7
    assert accuracy.iloc[1:].min() > accuracy.iloc[0] + 0.15
