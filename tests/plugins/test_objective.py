"""A user's advantage, surrogate and loss."""

import json

import pytest

from ablate.cell.planning import make_plan
from ablate.plugins.objective import build_objective
from ablate.system.files import read_jsonl
from tests.support import BRIEF, compose, relative_difference
from tests.training.batches import gradient, make_groups, make_trainer

SOURCE = """
import torch
from ablate.objectives.aggregation import sequence_mean, token_mean

def centred(rollout):
    return rollout.rewards - rollout.rewards.mean(dim=1, keepdim=True)

def returns(rollout, beta):
    return rollout.rewards[..., None] - beta * rollout.log_ratios.flip(2).cumsum(2).flip(2)

def plain(batch):
    return batch.advantages * batch.logprobs

def whole(batch, scale=1.0):
    return -scale * sequence_mean(plain(batch), batch), {"surprise": token_mean(-batch.logprobs, batch)}

def padded(batch):
    return -plain(batch).mean(dim=1).sum() / batch.denominators.sequences

def local(batch):
    return -plain(batch).sum() / batch.mask.sum()

def local_metric(batch):
    return whole(batch)[0], {"surprise": -batch.logprobs.sum() / batch.mask.sum()}

def root(batch):
    return batch.advantages * batch.log_ratio.abs().sqrt()

def noisy(batch):
    return plain(batch) * torch.rand(batch.mask.shape)

def detached(batch):
    return plain(batch).detach()

def taken(batch):
    return whole(batch)[0], {"reward": 0}

def unguarded(rollout):
    return centred(rollout) / rollout.rewards.std(dim=1, keepdim=True)

def flat(rollout):
    return centred(rollout).flatten()

STATE = {"step": 0, "mean": 0.0}

def moving(rollout):
    if STATE["step"] != rollout.step:
        STATE.update(step=rollout.step, mean=(STATE["mean"] + rollout.rewards.mean()) / 2)
    return rollout.rewards - STATE["mean"]

def reweighted(batch):
    weight = (batch.old_logprobs - batch.sampler_logprobs).exp()
    return plain(batch) * weight / weight.mean()

def fading_in(batch):
    return whole(batch)[0] + min(1, (batch.step - 1) / 10) * batch.logprobs.mean()

def with_metrics(batch):
    return plain(batch), {"surprise": -batch.logprobs, "accuracy": token_mean(batch.logprobs, batch)}

def uncertain(rollout):
    return rollout.entropy >= rollout.entropy[rollout.mask].quantile(0.8) - 1e-5

def covariant(rollout):
    advantages, logprobs = rollout.advantages.expand_as(rollout.mask), rollout.old_logprobs
    covariance = (advantages - advantages[rollout.mask].mean()) * (logprobs - logprobs[rollout.mask].mean())
    return (covariance <= 1) | (covariance >= 5)

def weighted(batch):
    return -sequence_mean(batch.token_weights * plain(batch), batch)

def unseeded(rollout):
    return torch.rand(rollout.mask.shape) < 0.5

def local_quantile(batch):
    return plain(batch) * (batch.entropy >= batch.entropy[batch.mask].quantile(0.8))

def entropic(batch):
    return batch.entropy.sum()
"""


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SOURCE)


@pytest.mark.parametrize(
    ("own", "ours"),
    [
        ("objective.advantage_function=own.py:centred", "objective.scale=none"),
        ("objective.surrogate_function=own.py:plain", "objective=rgra"),
        ("objective.loss_function=own.py:whole", "objective=rgra objective.kl_coef=0"),
        ("objective.token_weight_function=own.py:uncertain objective.needs=[entropy]", "objective=top_entropy"),
        (
            "objective.token_weight_function=own.py:covariant objective.needs=[logprobs] "
            "objective.loss_function=own.py:weighted",
            "objective=clip_cov objective.clip_cov_share=1 objective.kl_coef=0",
        ),
        (
            "objective.advantage_function=own.py:returns +objective.options.beta=0.5 objective.kl_coef=0 "
            "objective.needs=[reference]",
            "objective.baseline=none objective.scale=none objective.kl_in=return objective.kl_coef=0.5",
        ),
    ],
)
def test_a_users_part_gives_the_gradient_of_the_part_that_it_rewrites(random_models, own, ours):
    gradients = []
    for overrides in (own, ours):
        plan = make_plan(compose("model=tiny", "train.micro_batch_tokens=40", *overrides.split()))
        objective = build_objective(plan.config.objective, plan.objective_functions)
        trainer = make_trainer(random_models["llama"], plan.config, objective)
        gradients.append(gradient(trainer, make_groups(plan.config, trainer=trainer))[1])
    assert relative_difference(*gradients) < 1e-5


def test_a_labelled_loss_logs_its_metric_and_leaves_its_source_in_the_cell(ablate, command):
    cell = ablate(*BRIEF, "objective.loss_function=own.py:whole", "label=v2").cell
    steps, identity = read_jsonl(cell / "metrics.jsonl"), json.loads((cell / "provenance.json").read_text())["identity"]
    assert [row["surprise"] for row in steps] == pytest.approx([row["entropy"] for row in steps], abs=1e-4)
    assert (steps[0]["kl"], steps[0]["clipped_share"]) == (None, None)
    assert (
        cell / "source" / identity["objective.loss_function"].removeprefix("whole@") / "own.py"
    ).read_text() == SOURCE
    result = json.loads((cell / "result.json").read_text())
    assert (cell.name[:-9], result["objective"], result["label"]) == ("tiny-grpo+v2-s0", "grpo", "v2")
    assert "tiny   grpo+v2" in command("report").out


def test_a_surrogate_logs_its_metrics_and_replaces_none_of_ours(ablate):
    steps = read_jsonl(ablate(*BRIEF, "objective.surrogate_function=own.py:with_metrics").cell / "metrics.jsonl")
    assert [row["surprise"] for row in steps] == pytest.approx([row["entropy"] for row in steps], abs=1e-4)
    assert [row["logged_accuracy"] for row in steps] == pytest.approx([-row["surprise"] for row in steps])
    assert [row["accuracy"] for row in steps] == [row["reward_correct"] for row in steps]


def test_an_edit_or_an_option_makes_a_new_cell_and_a_replaced_part_does_not(tmp_path):
    def cell(*overrides):
        return make_plan(compose("model=tiny", "objective.loss_function=own.py:whole", *overrides)).folder

    cells = [cell(), cell("+objective.options.scale=2"), cell("objective.needs=[entropy]")]
    assert cell("objective.surrogate=log_prob", "objective.kl_coef=0", "objective.aggregation=constant") == cells[0]
    (tmp_path / "own.py").write_text(SOURCE.replace("scale=1.0", "scale=3.0"))
    assert len({*cells, cell()}) == 4


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("loss_function=own.py:padded", ["loss of padded", "depends on padding", "batch.denominators"]),
        ("loss_function=own.py:local", ["depends on the micro-batch size"]),
        ("loss_function=own.py:local_metric", ["metric surprise", "micro-batch size"]),
        ("surrogate_function=own.py:root", ["gradient of root at the first update", "NaN"]),
        ("surrogate_function=own.py:noisy", ["not the same twice"]),
        ("surrogate_function=own.py:detached", ["without a gradient"]),
        ("loss_function=own.py:plain", ["a tensor [6, 7]", "a scalar"]),
        ("loss_function=own.py:taken", ["metric 'reward'", "rename"]),
        ("loss_function=own.py:entropic", ["AttributeError", "own.py, line", "objective.needs"]),
        ("advantage_function=own.py:unguarded", ["NaN", "[0.0, 0.0,"]),
        ("advantage_function=own.py:moving", ["Remove its state"]),
        ("surrogate_function=own.py:reweighted", ["later update", "depends on padding"]),
        ("loss_function=own.py:fading_in", ["later update", "depends on padding"]),
        ("surrogate_function=own.py:local_quantile objective.needs=[entropy]", ["objective.token_weight_function"]),
        ("token_weight_function=own.py:unseeded", ["not the same twice", "rollout.generator"]),
        ("token_weight_function=own.py:uncertain", ["objective.needs"]),
        ("token_weight_function=own.py:centred", ["a tensor [3, 8]", "[P, G, T]"]),
        ("advantage_function=own.py:flat", ["a tensor [24]", "[3, 8]"]),
        ("advantage_function=own.py:missing", ["objective.advantage_function", "no function missing"]),
        ("loss_function=own.py:whole +objective.options.scael=2", ["scael", "no argument of whole"]),
        ("loss_function=own.py:whole objective.surrogate_function=own.py:plain", ["replaces the surrogate"]),
        ("advantage_function=own.py:centred objective=rloo", ["kl_in=reward"]),
    ],
)
def test_check_refuses_a_faulty_part(command, overrides, words):
    command("check", *BRIEF, "wandb.mode=disabled", *f"objective.{overrides}".split()).assert_refused(*words)
