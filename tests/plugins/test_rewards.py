"""A user's rewards and verifiers, with TRL's signature."""

import json

import pytest

from ablate.cell.planning import make_plan
from ablate.grading import GRADER_VERSION
from ablate.plugins.rewards import load_function
from ablate.system.files import read_jsonl
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from tests.support import BRIEF, compose

SOURCE = """
def level_reward(prompts, completions, completion_ids, level, **kwargs):
    assert all(len(ids) >= len(text) for ids, text in zip(completion_ids, completions))
    return [each if prompt.startswith("1") else None for prompt, each in zip(prompts, level)]

async def step(completions, trainer_state):
    return [trainer_state.global_step] * len(completions)

def is_easy(completions, level, **kwargs):
    return [1 / (each - 5) < 0 for each in level]

def wants_chats(completions, **kwargs):
    return [len(completion[0]["content"]) for completion in completions]

def wants_a_column(completions, topic):
    return topic

def one_value(completions):
    return [1.0]

def endless(completions):
    return [float("inf")] * len(completions)

def correct(completions):
    return [0] * len(completions)
"""
FILE = "data=file", "data.path=own.jsonl"


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SOURCE)
    rows = [{"prompt": f"{first}+1+1+1+1", "level": level} for first, level in ((1, 3), (2, 5), (3, 7), (4, 1))]
    (tmp_path / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_rewards_get_the_files_columns_and_count_by_their_weights(ablate):
    own = "reward.functions=[own.py:level_reward,own.py:step]", "reward.weights=[2,0.5]", "reward.correct=0"
    steps = read_jsonl(ablate(*BRIEF, *FILE, *own).cell / "metrics.jsonl")
    assert [(row["reward_level_reward"], row["reward_step"]) for row in steps] == [(1.5, 0), (1.5, 0.5)]
    assert steps[1]["reward"] == pytest.approx(2 + steps[1]["reward_format"])


def test_a_verifier_judges_its_own_benchmark_and_its_failure_costs_one_answer(ablate):
    outcome = ablate(*BRIEF, "objective=base", "eval.path=own.jsonl", "eval.verifier=own.py:is_easy")
    rows = read_jsonl(next(outcome.cell.glob("eval/own-*")))
    assert [(row["correct"], row["failure"]) for row in rows] == [
        (True, None),
        (False, "error"),
        (False, None),
        (True, None),
    ]
    assert "ZeroDivisionError" in outcome.err
    assert "0 time-outs, 1 errors" in outcome.out
    built_in = read_jsonl(next(outcome.cell.glob("eval/toy_validation-*")))
    assert {row["grader_version"] for row in built_in} == {GRADER_VERSION}


def test_trls_own_reward_functions_work_unchanged():
    problem, prompt = Problem("0", "1+1?", "2"), Prompt(None, "1+1?")
    function = load_function("trl.rewards:think_format_reward", "key", conversational=True)
    assert function([Reply(problem, prompt, text) for text in ("<think>Hm.</think>2", "2")]) == [1.0, 0.0]


def test_an_edit_to_a_reward_its_weight_or_its_columns_makes_a_new_cell(tmp_path):
    def cell(*overrides):
        return make_plan(
            compose(*BRIEF, *FILE, "reward.correct=0", "reward.functions=[own.py:step]", *overrides)
        ).folder

    cells = [cell(), cell("reward.weights=[2]")]
    assert cell("reward.weights=[1]") == cells[0]
    for file, old, new in (("own.py", "global_step", "global_step + 1"), ("own.jsonl", "7", "77")):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
        cells.append(cell())
    assert len(set(cells)) == 4


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("own.py", ["file.py:name"]),
        ("other.py:step", ["other.py", "does not exist"]),
        ("no_such_module:step", ["ModuleNotFoundError"]),
        ("own.py:stepp", ["no function stepp"]),
        ("own.py:wants_chats", ["TypeError", "own.py, line 13", "reward.conversational=true"]),
        ("own.py:wants_a_column", ["takes topic", "gold"]),
        ("own.py:one_value", ["returned [1.0] for 2 completions"]),
        ("own.py:endless", ["finite"]),
        ("own.py:correct", ["Two rewards are called correct"]),
    ],
)
def test_a_faulty_function_is_refused_before_any_work(ablate, spec, words):
    ablate(*BRIEF, f"reward.functions=[{spec}]").assert_refused(*words)
