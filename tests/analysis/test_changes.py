"""The sentences on what training changed."""

import numpy as np
import pytest

from ablate.analysis.inference.shifts import shift_in_training
from ablate.analysis.inference.working import is_bare
from ablate.analysis.publishing import table_files, terminal_text
from tests.analysis.made_up import answers, cell, evaluate, first
from tests.analysis.made_up_runs import BARE, EPISODE, WORKED, ramp, run, sample


@pytest.fixture
def sentences(table):
    return lambda: {row["objective"]: row["changes"] for row in table("changes")}


def test_each_change_has_its_levels_and_its_first_step(root, sentences, report):
    curves = {"length": ramp(300, 20, 12), "truncated_share": ramp(0.3, 0, 12), "entropy": ramp(0.8, 0.05, 5)}
    for seed in range(2):
        run(root, "raft", seed, curves | {"reward": [1] * 40}, lambda n: [sample(n, WORKED if n < 14 else BARE)] * 4)
    assert sentences()["raft"] == (
        "In training, from step 5, entropy fell from 0.8 to 0.05 nats; from step 12, length fell from 300 to 20 tokens "
        "and the share cut off fell from 30% to 0%; from step 14, the share without working rose from 0% to 100%."
    )
    assert f"raft: {sentences()['raft']}" in terminal_text(report())
    assert sentences()["raft"] in table_files(report())["changes.md"]


def test_seeds_that_part_ways_are_not_averaged(root, sentences):
    for seed, end in enumerate([100, 10, 250]):
        run(root, "grpo", seed, {"reward": [1] * 40, "length": ramp(100, end, 10 + seed)})
    assert sentences()["grpo"] == (
        "In training, from step 11, in 1 of 3 seeds, length fell from 100 to 10 tokens; from step 12, in 1 of 3 seeds, "
        "length rose from 100 to 250 tokens."
    )


def test_sft_is_told_by_its_loss_and_its_test_and_never_by_the_data_sets_solutions(root, sentences):
    evaluate(cell(root, "base"), "test", answers(first(50), response=BARE, tokens=5))
    folder = run(root, "sft", 0, {"loss": ramp(2, 0.5, 2)}, lambda step: [sample(step, WORKED if step < 20 else BARE)])
    ending = {"finish_reason": lambda index: "length" if index % 4 == 0 else "stop"}
    evaluate(folder, "test", answers(first(90), response=WORKED, tokens=40, **ending))
    assert sentences() == {
        "sft": "In training, from step 2, the loss of SFT fell from 2 to 0.5. On test, against the untrained model, "
        "length rose from 5 to 40 tokens, the share cut off rose from 0% to 25% and the share without working fell "
        "from 100% to 0%."
    }


def test_harder_problems_in_a_later_stage_are_no_change_by_training(root, sentences):
    curves = {"reward": [1] * 40, "length": [9] * 40, "accuracy": [0.9] * 20 + list(ramp(0.2, 0.5, 30)[20:])}
    run(root, "grpo", 0, curves, settings={"then.0.after_step": 20, "then.0.data.path": "hard.jsonl"})
    assert list(sentences().values()) == ["Within the stages of training, from step 30, accuracy rose from 20% to 50%."]


def test_the_turns_of_the_solutions_are_not_the_models(root, sentences):
    run(root, "sft", 0, {"loss": ramp(2, 0.5, 2), "turns": ramp(2, 6, 10)}, test=first(90))
    assert sentences()["sft"] == "In training, from step 2, the loss of SFT fell from 2 to 0.5."


def test_rambling_that_is_cut_off_does_not_pass_for_working(root, sentences):
    def rambling(step):
        return [sample(step, BARE) if step < 10 else sample(step, "d}" * 100, truncated=True)] * 4

    evaluate(cell(root, "base"), "test", answers(first(50), response=BARE))
    folder = run(root, "grpo", 0, {"reward": [1] * 40, "truncated_share": ramp(0, 1, 10)}, rambling)
    evaluate(folder, "test", answers(first(0), response="d}" * 100, finish_reason="length"))
    assert sentences()["grpo"] == (
        "In training, from step 10, the share cut off rose from 0% to 100%. On test, against the untrained model, the "
        "share cut off rose from 0% to 100%."
    )


def test_a_change_under_a_sampler_that_skips_problems_is_not_put_down_to_training(root, sentences):
    run(root, "grpo", 0, {"reward": [1] * 40, "length": ramp(100, 200, 10), "skipped_problems": range(40)})
    assert sentences()["grpo"].endswith("That need not be learned, since the choice of problems changed too.")


def test_only_what_was_measured_is_called_unchanged(root, sentences):
    steady = {"reward": [1] * 40, "length": ramp(100, 104, 10)}
    run(root, "grpo", 0, steady, lambda step: [sample(step, WORKED if step < 20 else BARE, **EPISODE)] * 4)
    run(root, "raft", 0, {"reward": [1] * 4, "length": [100, 50, 20, 10]})
    assert sentences() == {
        "grpo": "In training, there is no clear change in length.",
        "raft": "Training has too few steps to tell a change from noise.",
    }


@pytest.mark.parametrize("steps", [8, 20, 75, 500])
def test_noise_alone_is_rarely_called_a_change(steps):
    random = np.random.default_rng(0)
    called = [shift_in_training(random.normal(size=steps)).exceeds_noise for _ in range(400)]
    assert np.mean(called) <= 0.02


@pytest.mark.parametrize(("onset", "width"), [(2, 1), (30, 1), (30, 10), (60, 100), (170, 5)])
def test_a_ramp_is_dated_through_noise_and_missing_steps(onset, width):
    values = ramp(1, 3, onset, steps=200, width=width) + np.random.default_rng(0).normal(0, 0.05, 200)
    values[100:105] = np.nan
    shift = shift_in_training(values)
    assert shift.exceeds_noise
    assert shift.onset == pytest.approx(onset, abs=width / 10)
    assert [shift.before, shift.after] == pytest.approx([1, 3], abs=0.1)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("\\boxed{12}", True),
        ("Therefore, the final answer is $\\boxed{12}$.", True),
        ("<think>\n\n</think><answer>(7 - 3) * 9 = 36</answer>", True),
        ("3+9=12\n\\boxed{12}", False),
        ("Mercury is nearer to the sun than any other planet is, so \\boxed{B}", False),
    ],
)
def test_what_counts_as_without_working(response, expected):
    assert is_bare(response) == expected
