"""Placebo rewards, stale rollouts, full fine-tuning and a budget of tokens, in real cells."""

import json
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablate import load_results
from ablate.cell.planning import make_plan
from ablate.cell.runtime import open_runtime
from ablate.engines.native import NativeEngine
from ablate.system.files import read_jsonl
from ablate.training.trainer import Trainer
from tests.support import BRIEF, compose, record

CELL = (*BRIEF, "train.prompts_per_step=2", "eval.limit=2")


def metrics(cell, name):
    return [row[name] for row in read_jsonl(cell / "metrics.jsonl")]


@pytest.mark.parametrize(
    "overrides",
    [
        "train.rollout_lag=4 train.learning_rate=0.01 train.updates_per_rollout=2",
        "model.finetune=full model.dtype=bfloat16 train.rollout_lag=1 objective.importance_cap=2",
        "model.finetune=full train.keep_adapter_every=3 eval.every=3",
        "train.max_tokens=1100 train.steps=null",
    ],
)
def test_a_stopped_cell_ends_like_an_unbroken_one(ablate, tripwire, tmp_path, overrides):
    cell = *CELL, "train.steps=7", "objective=reinforce", tripwire.reward, *overrides.split()
    unbroken = ablate(*cell).cell
    for step in (3, 7):
        tripwire.set(step=step, signal="SIGTERM")
        assert ablate(*cell, "output_dir=broken").code == 143
    assert "resuming after step 6" in ablate(*cell, "output_dir=broken").out
    assert record(tmp_path / "broken" / unbroken.name) == record(unbroken)


def test_a_lag_of_0_is_the_cell_without_the_key(ablate, tmp_path):
    usual = ablate(*CELL).cell
    assert ablate(*CELL, "train.rollout_lag=0", "output_dir=other").code == 0
    assert record(tmp_path / "other" / usual.name) == record(usual)


@pytest.mark.parametrize("cap", [None, 1.01])
def test_a_step_samples_from_the_weights_of_k_steps_before(ablate, cap):
    lag = "train.rollout_lag=2", "train.learning_rate=0.01", f"objective.importance_cap={cap or 'null'}"
    plan = make_plan(compose(*CELL, "train.prompts_per_step=4", *lag))
    with open_runtime(plan) as runtime:
        trainer, training, sampled_with = runtime.trainer, runtime.training(), []

        def weights():
            return torch.cat([each.detach().flatten() for each in trainer.parameters])

        generate, before, rows = runtime.engine.generate, [weights()], []
        runtime.engine.generate = lambda *asked: sampled_with.append(weights()) or generate(*asked)
        for report in map(training.take_step, range(1, 6)):
            before.append(weights())
            rows.append(report.metrics)
    assert [next(i for i, each in enumerate(before) if each.equal(used)) for used in sampled_with] == [0, 0, 0, 1, 2]
    assert max(row["logprob_gap"] for row in rows) < 1e-5
    assert rows[0]["effective_sample_size"] == pytest.approx(1)
    assert 0 < rows[-1]["effective_sample_size"] < 0.999
    assert (rows[-1]["clipped_share"] > 0, bool(rows[-1]["capped_share"])) == (not cap, bool(cap))


def test_weights_that_are_stale_by_mistake_are_caught_under_a_lag(ablate, monkeypatch):
    """The engine here samples one step further back than the trainer says."""
    set_up = Trainer.__init__

    def with_a_stuck_engine(trainer, *arguments):
        set_up(trainer, *arguments)
        first = stuck.setdefault("weights", [each.detach().clone() for each in trainer.parameters])
        stuck["swap"] = lambda: [exchange(own, other) for own, other in zip(trainer.parameters, first, strict=True)]

    def exchange(own, other):
        own.data, other.data = other.data, own.data

    def generate(engine, *asked):
        stuck["swap"]()
        groups = sound(engine, *asked)
        stuck["swap"]()
        return groups

    stuck, sound = {}, NativeEngine.generate
    monkeypatch.setattr(Trainer, "__init__", with_a_stuck_engine)
    monkeypatch.setattr(NativeEngine, "generate", generate)
    outcome = ablate(*BRIEF, "train.steps=5", "train.rollout_lag=2", "train.learning_rate=0.05", "train.warmup_steps=0")
    assert "At step 4, the sampler's log-probabilities differ" in outcome.err


@pytest.mark.slow
def test_full_fine_tuning_learns_and_transformers_alone_loads_it(ablate, command, tmp_path):
    assert ablate("model=tiny", "objective=base", "eval=toy_validation", "eval.limit=200").code == 0
    outcome = ablate("model=tiny", "model.finetune=full", "train.steps=10", "eval=toy_validation", "eval.limit=200")
    base, full = load_results(outcome.output_dir)["accuracy"]
    assert full > base + 0.12
    (cell,) = outcome.output_dir.glob("tiny-grpo-*")
    assert command("export", str(cell), "--out", "exported").code == 0
    assert "trained all its weights" in (tmp_path / "exported" / "README.md").read_text()
    trained = load_file(next(cell.glob("checkpoints/*")))
    for folder in (cell / "model", tmp_path / "exported"):
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        assert all(each.equal(trained[f"{name}/weight"]) for name, each in model.named_parameters())
        assert model.generate(**tokenizer("1+2\n", return_tensors="pt"), max_new_tokens=48)[0, -1] == 0


def test_master_weights_keep_updates_that_bf16_would_round_away(ablate):
    cell = ablate(
        *CELL, "objective=sft", "model.finetune=full", "model.dtype=bfloat16", "train.learning_rate=1e-6"
    ).cell
    weights = load_file(cell / "model" / "model.safetensors")
    assert {each.dtype for each in weights.values()} == {torch.float32}
    assert all(not each.equal(each.bfloat16().float()) for each in weights.values())


def test_a_damaged_full_model_is_written_again_from_its_checkpoint(ablate):
    file = ablate(*CELL, "model.finetune=full").cell / "model" / "model.safetensors"
    sound = file.read_bytes()
    file.write_bytes(sound[:-8] + bytes(8))
    assert "was damaged" in ablate(*CELL, "model.finetune=full", "eval.limit=3").err
    assert file.read_bytes() == sound


def test_full_fine_tuning_has_a_rate_of_its_own_unless_one_is_given():
    cells = (
        "",
        "model.finetune=full",
        "model.finetune=full objective=sft",
        "model.finetune=full train.rl.learning_rate=3",
    )
    assert [compose(*each.split()).train.learning_rate for each in cells] == [1e-5, 1e-6, 1e-5, 3]


def test_training_ends_with_the_step_that_spends_the_budget(ablate, command):
    cell = ablate(*CELL, "train.max_tokens=500", "train.steps=null", "eval.every=2").cell
    tokens = metrics(cell, "tokens")
    assert sum(tokens[:-1]) < 500 <= sum(tokens)
    assert [row["step"] for row in read_jsonl(cell / "eval_steps.jsonl")] == list(range(2, len(tokens) + 1, 2))
    (status,) = json.loads(command("status", "--json").out)
    assert (status["step"], status["steps"]) == (len(tokens), len(tokens))
    assert "finished" in command("check", *CELL, "train.max_tokens=500", "train.steps=null", "eval.every=2").out


def test_a_budget_that_the_steps_cut_short_is_a_fault(ablate):
    refused = ablate(*CELL, "train.max_tokens=100000")
    assert refused.code == 1
    assert "train.steps=2 cannot generate" in refused.err
    outcome = ablate(*CELL, "train.max_tokens=3000", "train.max_new_tokens=200")
    assert "before it had spent train.max_tokens" in load_results(outcome.output_dir)["health"][0]


OWN_REWARDS = """
def boxed(completions, answer):
    return [float("{" + gold + "}" in text) for text, gold in zip(completions, answer)]

def bare(completions, answer):
    return [float(text == gold) for text, gold in zip(completions, answer)]

def harmless(completions, answer):
    return [sum(map(ord, text)) * int(gold) / 1000 for text, gold in zip(completions, answer)]
"""


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        (["reward.functions=[own.py:harmless,own.py:boxed]"], "boxed, which pays for the right answer"),
        (["reward.functions=[own.py:bare]"], "bare, which pays for the right answer"),
        (["reward.functions=[own.py:harmless]", "reward.correct=0"], "grpo never reads with reward.correct=0"),
        (["reward.functions=[own.py:harmless]"], None),
        (["objective=self_distill"], "self_distill learns from no reward"),
        (["objective=self_distill", "data.sampler=skip_solved"], None),
    ],
)
def test_a_placebo_that_would_be_none_is_refused(command, tmp_path, settings, refusal):
    (tmp_path / "own.py").write_text(OWN_REWARDS)
    outcome = command("check", *BRIEF, "reward.control=random", *settings)
    assert outcome.code == bool(refusal)
    assert not refusal or refusal in outcome.err


def test_a_placebo_decides_the_reward_and_the_selection_but_not_the_accuracy(ablate, tmp_path):
    cell = *BRIEF, "objective=raft_pp", "train.steps=1", "train.logged_samples=32"
    true = ablate(*cell).cell
    assert ablate(*cell, "reward.control=flipped", "output_dir=placebo").code == 0
    (placebo,) = tmp_path.glob("placebo/tiny-*")
    assert metrics(placebo, "accuracy") == metrics(true, "accuracy") == metrics(true, "reward_correct")
    pairs = list(zip(*(read_jsonl(each / "samples.jsonl") for each in (true, placebo)), strict=True))
    assert not any(right["selected"] and wrong["selected"] for right, wrong in pairs)
    assert metrics(placebo, "reward_correct") == [fmean(wrong["selected"] for _, wrong in pairs)] != [0]
