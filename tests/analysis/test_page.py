"""What the page holds. tests/browser/ checks what it does."""

import gzip
import json

import numpy as np
import orjson

from ablate.analysis.page import answers as browser
from ablate.analysis.page import breakable, forests, page, runs
from ablate.analysis.page.blocks import embedded_size
from ablate.analysis.publishing import table_files
from tests.analysis.made_up import answers, cell, evaluate, first, seeds
from tests.analysis.made_up_runs import EPISODE, ask_questions, run, sample


def test_within_its_budget_it_keeps_every_verdict_and_the_rare_disagreement(root, report, monkeypatch):
    monkeypatch.setattr(browser, "BUDGET", 40_000)
    rare = first(100, 1000)
    rare[777] = 1
    for name, verdicts in {"base": [0] * 1000, "grpo": first(100, 1000), "rgra": rare}.items():
        evaluate(
            cell(root, name), "test", answers(verdicts, response=lambda index, n=name: f"{n} {index} {'<好' * 40}")
        )
    text = orjson.dumps(browser.browser_data(report().study))
    (found,) = json.loads(text)
    assert 30_000 < len(text) < 40_100
    assert [each["verdicts"].count("1") for each in found["objectives"]] == [0, 100, 101]
    (problem,) = (each for each in found["problems"] if each["index"] == 777)
    assert [each["text"][:8] for each in problem["answers"]] == ["base 777", "grpo 777", "rgra 777"]


def unpacked(block):
    return json.loads(gzip.decompress(block))


def test_every_logged_number_keeps_five_digits_and_a_gap_stays_a_gap():
    steps = [
        {"step": 1, "reward": None, "loss": 1.23456789e-7, "tokens": 1234567, "never": None, "note": "text"},
        {"step": 2, "reward": 0.975, "loss": -0.0, "tokens": 10, "never": None, "own": 98765.4321},
    ]
    block = unpacked(runs.metrics_block(steps))
    assert {name: json.loads(text) for name, text in block["values"].items()} == {
        "reward": [None, 0.975],
        "loss": [1.2346e-7, 0],
        "tokens": [1234567, 10],
        "own": [None, 98765],
    }
    assert block["tokens"] == [0, 10]  # a step without rollouts generates none
    assert block["switches"] == [1]


def test_completions_are_thinned_evenly_to_their_budget(root):
    random = np.random.default_rng(0)
    folder = run(root, "grpo", 0, {"reward": [1] * 300}, lambda step: [sample(step, random.bytes(200).hex())])
    block = runs.completions_within(folder, budget=20_000)
    steps = list(map(int, unpacked(block)["steps"]))
    assert 16_000 < embedded_size(block) <= 20_000
    assert [steps[0], steps[-1]] == [1, 300]
    assert np.ptp(np.diff(steps)) <= 1
    assert list(unpacked(runs.completions_within(folder, budget=-5))["steps"]) == ["1", "300"]
    assert len(unpacked(runs.completions_within(folder, budget=10**6))["steps"]) == 300


def test_a_conversation_keeps_its_calls_and_damaged_samples_are_named(root, report):
    folder = run(root, "grpo", 0, {"reward": [1], "length": [1]}, lambda step: [sample(step, **EPISODE, judge="fair")])
    (completion,) = unpacked(runs.completions_of_step(folder, 1))["steps"]["1"]
    assert [message["role"] for message in completion["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert completion["messages"][1]["calls"] == ['calculate({"expression": "17*23"})']
    assert completion["extras"]["judge"] == "fair"
    (folder.path / "samples.jsonl").write_text("{\n")
    error = unpacked(runs.completions_within(folder, 10**6))["error"]
    assert error.startswith(f"{folder.path.name}/samples.jsonl is damaged")
    assert report().changes.rows


def test_the_answers_of_questions_are_drawn_without_what_has_no_verdict(root, report):
    seeds(root, "grpo", [100])
    ask_questions(root)
    drawn = {name: forests.differences_of(stored).lines for name, stored in report().questions.items()}
    assert [(line.name, line.estimate.value, line.mark) for line in drawn["compare-1"]] == [
        ("grpo minus raft", 0.395, "better; grpo generated 1.5 times the tokens")
    ]
    assert [(line.name, line.is_filled) for line in drawn["why-1"]] == [
        ("The gap: grpo minus raft", True),
        ("objective.negatives", True),
        ("objective.kl_coef", False),
    ]


def test_neither_the_headline_nor_a_plain_interval_passes_for_that_of_compare(root, report):
    seeds(root, "grpo", [100])
    ask_questions(root)
    made = report()
    html = page(made, table_files(made), has_runs=False, has_answers=False, is_live=False)
    assert "not the verdict of <code>compare" in html.partition("</header>")[0]
    assert "allow for the tuning" in forests.differences_of(made.questions["compare-1"]).subject


def test_a_long_name_may_break_between_its_parts_and_stays_text():
    assert (
        breakable("grpo_pos train.learning_rate=0.5<b>") == "grpo_pos train.<wbr>learning_<wbr>rate=<wbr>0.5&lt;b&gt;"
    )
