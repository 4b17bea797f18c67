"""One notion of "correct": `reward.verifier` in training, and verifiers in evaluation."""

import json

import pytest

from ablate import load_comparisons, load_results
from ablate.cell.planning import make_plan
from ablate.system.files import read_jsonl, write_jsonl
from tests.support import BRIEF, compose

SOURCE = """
import pathlib, random

def puzzles(split):
    draw = random.Random(split)
    return [{"question": "+".join(str(draw.randrange(10)) for _ in range(5))} for _ in range(60)]

def has_comma(completions):
    return [float("," in text) for text in completions]

def has_comma_and_ends(completions):
    return [float("," in text and len(text) < 48) for text in completions]

def never(completions):
    return [0] * len(completions)

def is_text(completions):
    return [isinstance(each, str) for each in completions]

def outage(completions):
    if pathlib.Path("down").exists() and completions[0].startswith(tuple("0123456789")):
        raise RuntimeError("the judge is down")
    return [1] * len(completions)

def token_outage(completions, **others):
    outage(completions)
    return [bool(tokens) for tokens in others["completion" + "_ids"]]
"""
PUZZLE = (
    *("model=tiny", "data=file", "data.path=own.py:puzzles", "train.max_new_tokens=48", "eval.max_new_tokens=48"),
    *("eval=file", "eval.path=own.py:puzzles", "eval.verifier=own.py:has_comma", "eval.temperature=1"),
)


@pytest.fixture(autouse=True)
def own_file(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)


@pytest.mark.parametrize(
    ("settings", "in_training", "in_tests"),
    [
        ("reward.verifier=own.py:has_comma", "has_comma", "has_comma"),
        ("eval.verifier=own.py:has_comma", "has_comma", "has_comma"),
        ("reward.verifier=own.py:has_comma eval.verifier=own.py:is_text", "has_comma", "is_text"),
        ("reward.verifier=own.py:has_comma eval.verifier=grader", "has_comma", None),
        ("reward.verifier=grader eval.verifier=own.py:has_comma", None, "has_comma"),
    ],
)
def test_one_verifier_judges_training_and_test_unless_told_otherwise(
    tmp_path, monkeypatch, settings, in_training, in_tests
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text("question,answer\n1+1,2\n1+2,3\n")
    (tmp_path / "test.csv").write_text("question,answer\n1+3,4\n")
    files = "data=file", "data.path=train.csv", "data.validation=1", "eval.path=test.csv"
    plan = make_plan(compose("model=tiny", *files, "eval.benchmarks=[validation,toy]", *settings.split()))
    judges = {each.benchmark: each.verifier and each.verifier.name for each in plan.evaluations}
    assert (plan.verifier and plan.verifier.name) == in_training
    assert judges == {"validation": in_tests, "test": in_tests, "toy": None}


@pytest.mark.slow
def test_every_family_learns_a_task_that_only_the_verifier_can_judge(ablate):
    judged = "reward.verifier=own.py:has_comma_and_ends", "eval.verifier=own.py:has_comma_and_ends"  # or it may ramble
    settings = *judged, "reward.format=0", "train.steps=20", "train.prompts_per_step=8"
    outcome = ablate("-m", *PUZZLE, *settings, "objective=base,grpo,raft_pp,dapo")
    assert outcome.code == 0, outcome.err
    results = load_results().set_index("objective")
    assert results.accuracy["base"] < 0.7
    assert results.accuracy.drop("base").min() > 0.9
    assert set(results.health) == {"ok"}
    samples = read_jsonl(next(outcome.output_dir.glob("*raft_pp*/samples.jsonl")))
    assert [row["selected"] for row in samples] == [
        "," in row["response"] and len(row["response"]) < 48 for row in samples
    ]


def test_a_cell_that_selects_nothing_is_marked_everywhere_and_gets_no_verdict(ablate, command):
    settings = "reward.functions=[own.py:has_comma]", "reward.correct=0", "train.steps=2", "train.prompts_per_step=4"
    settings += ("reward.verifier=own.py:never",)
    outcome = ablate("-m", *PUZZLE, *settings, "eval.limit=8", "objective=grpo,raft_pp", "seed=0,1")
    assert outcome.code == 0, outcome.err
    health = {cell["cell"].split("-")[1]: cell["health"] for cell in json.loads(command("status", "--json").out)}
    assert health == {"grpo": "ok", "raft_pp": "selected nothing to train on; never had a gradient"}
    assert dict(load_results()[["objective", "health"]].values) == health
    assert set(load_comparisons().verdict) == {"no verdict"}
    assert "There is no verdict on the one comparison, because raft_pp selected nothing" in command("report").out


def test_the_run_and_the_report_say_that_selection_reads_the_true_labels(ablate, command):
    outcome = ablate("-m", *BRIEF, "objective=raft_pp", "reward.correct=1,0")
    report = command("report")
    assert "reads the true labels" in outcome.err
    assert "reads the true labels" in report.out + report.err


def test_the_form_of_a_verifiers_input_is_part_of_the_evaluations_identity(ablate):
    judged = *PUZZLE, "objective=base", "eval.limit=4", "eval.verifier=own.py:is_text"
    cells = [ablate(*judged, f"reward.conversational={form}").cell for form in ("true", "false")]
    assert cells[0] == cells[1]
    assert sorted(load_results().accuracy) == [0, 1]


def test_answers_that_a_verifier_failed_on_are_judged_again_by_the_same_command(ablate, tmp_path):
    judged = *PUZZLE, "objective=base", "eval.limit=8", "eval.verifier=own.py:outage"
    (tmp_path / "down").touch()
    (answers,) = ablate(*judged).cell.glob("eval/*")
    before = read_jsonl(answers)
    assert load_results().health[0] == "had many grader errors in evaluation"
    (tmp_path / "down").unlink()
    assert "graded again, and 0 still fail" in ablate(*judged).out
    assert load_results()[["accuracy", "errors", "health"]].values.tolist() == [[1, 0, "ok"]]
    assert [row["response"] for row in read_jsonl(answers)] == [row["response"] for row in before]


@pytest.mark.parametrize(("verifier", "is_retried"), [("outage", True), ("token_outage", False)])
def test_an_answer_without_stored_tokens_goes_to_no_verifier_that_may_read_them(ablate, tmp_path, verifier, is_retried):
    judged = *PUZZLE, "objective=base", "eval.limit=8", f"eval.verifier=own.py:{verifier}"
    (tmp_path / "down").touch()
    (answers,) = ablate(*judged).cell.glob("eval/*")
    rows = read_jsonl(answers)
    errors = sum(row.pop("completion_ids", None) is not None for row in rows)  # as the first release stored them
    assert errors > 0
    write_jsonl(answers, rows)
    (tmp_path / "down").unlink()
    assert f"and {0 if is_retried else errors} still fail" in ablate(*judged).out
