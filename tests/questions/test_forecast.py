"""`explain`'s forecast on the tiny model."""

import json
from statistics import fmean

import pytest
from torch.nn.utils import parameters_to_vector

from ablate.system.files import read_jsonl
from ablate.training import gradient_samples

SMALL = "train.prompts_per_step=4", "wandb.mode=disabled"
FEW = *SMALL, "--batches=4"


def forecast_of(command, *words):
    outcome = command("explain", *words, "--json")
    assert outcome.code == 0, outcome.err
    found = json.loads(outcome.out)
    return found | {row["objective"]: row for row in found["forecast"]}


def test_objectives_share_their_rollouts_and_one_gradient_has_one_forecast(command):
    found = forecast_of(command, "objective=grpo,rgra,sft,ppo", *FEW)
    assert found["rollouts"] == 4 * 4 * 8
    for outcome in ("accuracy", "length", "signal_to_noise"):
        assert found["rgra"][outcome] == pytest.approx(found["grpo"][outcome], rel=1e-3)
    assert found["sft"]["learning_rate"] == 2 * found["grpo"]["learning_rate"]
    assert found["sft"]["length"]["value"] > 0  # the solutions show their working, which the model often skips
    assert list(found["left_out"]) == ["ppo"]


@pytest.mark.slow
def test_a_reward_for_brevity_is_forecast_to_shorten_in_proportion_to_the_rate(command, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text("def brief(completions, **_):\n    return [-len(text) for text in completions]\n")
    words = "objective=grpo", "reward.functions=[own.py:brief]", "reward.weights=[100]", "--batches=6"
    length = forecast_of(command, *words, "train.learning_rate=1e-3")["grpo"]["length"]
    assert length["high"] < 0
    monkeypatch.setattr(gradient_samples, "KEPT_WEIGHTS", 2**12)
    from_a_sample = forecast_of(command, *words, "train.learning_rate=2e-3")["grpo"]["length"]
    assert from_a_sample["value"] == pytest.approx(2 * length["value"], rel=0.1)


def test_objectives_that_differ_only_in_a_clip_are_level_and_not_ranked(command):
    out = command("explain", "objective.clip_high=0.001,10", "train.updates_per_rollout=2", *FEW).out
    assert "all are level, so the forecast cannot rank them" in out
    assert "has 2 updates" in out


def test_the_weight_decay_in_a_forecast_is_the_optimisers(command, monkeypatch):
    decay, pairs = gradient_samples.GradientSamples.decay, []

    def beside_a_real_update(samples):
        trainer, direction = samples._trainer, decay(samples)
        before = parameters_to_vector(trainer.parameters).detach()
        trainer._zero_gradients()
        trainer.optim_step(1e-3)
        pairs.append((direction, (parameters_to_vector(trainer.parameters).detach() - before)[samples._kept] / 1e-3))
        return direction

    monkeypatch.setattr(gradient_samples.GradientSamples, "decay", beside_a_real_update)
    forecast_of(command, "model.finetune=full", "train.weight_decay=10", "train.decay_norms_and_biases=false", *FEW)
    direction, moved = pairs[0]
    assert direction.any()
    assert abs(direction - moved.numpy()).max() < 1e-3


def test_a_weight_decay_whose_harm_the_first_order_would_miss_has_no_forecast(command):
    found = forecast_of(command, "model.finetune=full", "train.weight_decay=300", *FEW)
    assert found["forecast"] == []
    assert "weight decay" in found["left_out"]["grpo"]


def test_an_accuracy_that_never_varies_has_no_forecast(command):
    out = command("explain", "objective=grpo", "train.max_new_tokens=2", *FEW).out
    assert "accuracy has no forecast" in out
    assert "no verdict" in out


def test_a_forecast_from_a_checkpoint_has_its_weights_and_writes_nothing(ablate, command):
    cell = ablate("model=tiny", "eval=none", "train.steps=2", "train.keep_checkpoint_every=1", *SMALL).cell
    before = {path: path.stat().st_mtime_ns for path in cell.parent.rglob("*")}
    first, last = (forecast_of(command, f"--from={cell}", *step, "--batches=4") for step in (["--step=1"], []))
    assert [first["step"], last["step"]] == [1, 2]
    assert first["grpo"]["length"] != last["grpo"]["length"]
    assert {path: path.stat().st_mtime_ns for path in cell.parent.rglob("*")} == before
    assert "kept no checkpoint of step 7, only of 1 and 2" in command("explain", f"--from={cell}", "--step=7").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--batches=3"], "Give 4 to 256"),
        (["--batches=257"], "Give 4 to 256"),
        (["--step=3"], "Add --from"),
        (["--from=nowhere"], "has no checkpoint"),
    ],
)
def test_bad_options_are_refused(command, words, message):
    command("explain", *words).assert_refused(message)


@pytest.mark.slow
def test_the_forecast_has_the_size_of_what_small_steps_change(ablate, command):
    """At a low rate the first order holds. The two runs meet the same prompts, whose luck cancels in their gap."""
    words = "model=tiny", "train.learning_rate=1e-4", "wandb.mode=disabled"
    found, lengths = forecast_of(command, *words, "objective=grpo,raft", "--batches=16"), []
    for objective in ("grpo", "raft"):
        cell = ablate(*words, f"objective={objective}", "eval=none", "train.steps=20", f"output_dir={objective}")
        (metrics,) = cell.output_dir.parent.glob(f"{objective}/*/metrics.jsonl")
        lengths.append(fmean(row["length"] for row in read_jsonl(metrics)))
    expected = 9.5 * (found["grpo"]["length"]["value"] - found["raft"]["length"]["value"])
    assert lengths[0] - lengths[1] == pytest.approx(expected, rel=0.5)
