"""Rewards and verifiers with verl's signature."""

import json

import pytest

from ablate.config.schema import FileConfig
from ablate.plugins.rewards import Logs, load_function
from ablate.system.errors import AblateError
from ablate.tasks.prompts import Prompt, Reply
from ablate.tasks.readers import read_problems

SOURCE = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert data_source == "sums"
    return float(solution_str == ground_truth) + extra_info.pop("bonus")

async def with_details(solution_str, **kwargs):
    return {"score": len(solution_str), "is_short": len(solution_str) < 2, "prediction": solution_str}

def without_score(solution_str):
    return {"reward": 1.0}

def raising(solution_str):
    return 1 / 0
"""


@pytest.fixture
def replies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "score.py").write_text(SOURCE)
    row = {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": "3+4"}],
        "reward_model": {"style": "rule", "ground_truth": r"\boxed{7}"},
        "extra_info": {"bonus": 0.5},
    }
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    (problem,) = read_problems(FileConfig(path="rows.jsonl"), "data")
    return [Reply(problem, Prompt(None, "3+4"), text) for text in (r"\boxed{7}", "7")]


def load(name):
    return load_function(f"score.py:{name}", "reward.functions", conversational=True)


def test_it_gets_the_files_own_values_for_each_completion(replies):
    assert load("compute_score")(replies) == [1.5, 0.5]


def test_a_dict_gives_its_score_and_logs_its_other_numbers(replies):
    logs = Logs()
    assert load("with_details")(replies, logs=logs) == [9.0, 1.0]
    assert logs.metrics == {"is_short": [0.0, 1.0]}


@pytest.mark.parametrize(
    ("name", "message"), [("without_score", 'a dict with the key "score"'), ("raising", "raised ZeroDivisionError")]
)
def test_a_faulty_function_is_named(replies, name, message):
    with pytest.raises(AblateError, match=f"Your function {name} .*{message}"):
        load(name)(replies)
