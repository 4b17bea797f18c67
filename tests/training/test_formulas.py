"""Each objective against its formula, written out loop by loop on full logits, with none of the product's parts."""

import statistics

import pytest
import torch

from tests.support import compose, relative_difference, slow
from tests.training.batches import backward, make_groups, make_trainer, take_gradient, updates_of

OBJECTIVES = ["grpo", "grpo_pos", "rgra", "reinforce", "raft", "sft"]
SETTINGS = ["model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=50", "train.max_new_tokens=20"]
TEMPERATURE = 0.7


def naive_logprobs(model, sample):
    logits = model(input_ids=torch.tensor([sample.prompt + sample.completion])).logits[0]
    return [
        torch.log_softmax(logits[len(sample.prompt) + t - 1] / TEMPERATURE, dim=0)[token]
        for t, token in enumerate(sample.completion)
    ]


def naive_loss(name, aggregation, beta, groups, new, old, ref):
    """`new`, `old` and `ref` hold log-probabilities as [prompt][sample][token]."""
    rows, clipped, kls = [], [], []
    for p, group in enumerate(groups):
        rewards = [sample.reward.total if sample.reward else None for sample in group]
        for i in range(len(group)):
            if name == "raft" and i != rewards.index(max(rewards)):
                continue
            if name in ("raft", "sft"):
                advantage = 1.0
            elif name == "reinforce":
                advantage = rewards[i]
            else:
                advantage = (rewards[i] - statistics.mean(rewards)) / (statistics.stdev(rewards) + 1e-4)
            if name == "grpo_pos":
                advantage = max(advantage, 0.0)
            row = []
            for t, logprob in enumerate(new[p][i]):
                gain = advantage * logprob
                if name in ("grpo", "grpo_pos"):
                    ratio = torch.exp(logprob - old[p][i][t])
                    gain = min(ratio * advantage, torch.clip(ratio, 0.8, 1.2) * advantage)
                    clipped.append(bool((advantage > 0 and ratio > 1.2) or (advantage < 0 and ratio < 0.8)))
                d = ref[p][i][t] - logprob
                kl = torch.exp(d) - d - 1
                kls.append(kl.item())
                row.append(gain - beta * kl)
            rows.append(row)
    if aggregation == "sequence_mean":
        gain = sum(sum(row) / len(row) for row in rows) / len(rows)
    elif aggregation == "token_mean":
        gain = sum(sum(row) for row in rows) / sum(len(row) for row in rows)
    else:
        gain = sum(sum(row) for row in rows) / (len(rows) * 20)
    return -gain, statistics.mean(clipped) if clipped else None, statistics.mean(kls)


def check_against_formula(folder, name, aggregation, beta, off_policy, *overrides):
    passes = f"train.updates_per_rollout={2 if off_policy else 1}"
    config = compose(
        f"objective={name}", "objective.ties=first", f"train.temperature={TEMPERATURE}", passes, *SETTINGS, *overrides
    )
    trainer, groups = make_trainer(folder, config), make_groups(config)

    def logprobs():
        return [[naive_logprobs(trainer.model, sample) for sample in group] for group in groups]

    with torch.no_grad():
        old = logprobs()
        with trainer.trainable.peft.disable_adapter():
            ref = logprobs()
    minibatch = updates_of(trainer, groups)[0]
    if off_policy:
        backward(trainer, minibatch)
        trainer.optim_step(learning_rate=0.01)

    metrics = backward(trainer, minibatch)
    ours = take_gradient(trainer.parameters)
    loss, clipped_share, kl = naive_loss(name, aggregation, beta, groups, logprobs(), old, ref)
    loss.backward()

    assert relative_difference(ours, take_gradient(trainer.parameters)) < 1e-5
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-5, abs=1e-6)
    assert metrics.get("kl") == (pytest.approx(kl, rel=1e-4) if beta else None)
    assert metrics.get("clipped_share") == pytest.approx(clipped_share)
    if clipped_share is not None:
        assert 0 < clipped_share < 0.9 if off_policy else clipped_share == 0


@pytest.mark.parametrize("off_policy", [False, True], ids=["on_policy", "off_policy"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_shipped_objective_equals_the_papers_formula(random_models, name, off_policy):
    aggregation = "token_mean" if name == "sft" else "sequence_mean"
    beta = 0 if name in ("raft", "sft") else 0.005
    check_against_formula(random_models["qwen2"], name, aggregation, beta, off_policy)


@pytest.mark.parametrize("beta", [slow(0), 0.5])
@pytest.mark.parametrize("aggregation", ["sequence_mean", "token_mean", "constant"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_any_aggregation_and_kl_weight_cross_with_any_objective(random_models, name, aggregation, beta):
    overrides = f"objective.aggregation={aggregation}", f"objective.kl_coef={beta}"
    check_against_formula(random_models["llama"], name, aggregation, beta, True, *overrides)
