"""A cell that the first release trained on unscored replies is neither reused nor resumed."""

import json
import shutil
from pathlib import Path

import pytest

from ablate.plugins.none_returns import may_return_none
from ablate.store.folder import CellFolder
from ablate.store.outdated import outdated_reason
from ablate.system.files import read_jsonl, write_jsonl
from tests.store.test_format_1 import COMMAND
from tests.support import BRIEF

RELEASED = Path(__file__).with_name("format_1") / "tiny-rgra-s0-dcd8b290"
SOURCE = "def cost(seeds):\n    return [None if seed % 4 else -1 for seed in seeds]\ndef plain(x=None):\n    return [0]"
ONLY_OWN = {"reward.correct": 0, "reward.format": 0}


def own(*names, weight=1.0):
    return {"reward.functions": [f"{name}@abc" for name in names], "reward.weights": [weight] * len(names)}


def change_rows(file, changes):
    write_jsonl(file, [row | changes for row in read_jsonl(file)])


@pytest.fixture
def cell(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "outputs" / RELEASED.name)


@pytest.mark.parametrize(
    ("settings", "metrics", "logged_reward", "cause"),
    [
        ({}, {}, 0.0, None),
        ({}, {"grader_timeouts": 1}, 0.0, None),
        ({}, {"grader_errors": 1}, 0.0, "the verifier failed on 3"),
        ({}, {"grader_errors": 1, "unscored_rollouts": 1}, 0.0, None),
        ({"reward.control": "random"}, {"grader_errors": 1}, 0.0, None),
        ({"reward.correct": 0}, {"grader_errors": 1}, 0.0, None),
        ({"reward.correct": 0, "objective.selection": "correct"}, {"grader_errors": 1}, 0.0, "failed on 3"),
        (own("plain"), {"nan_rewards": 2}, 1.0, "NaN for 6"),
        (own("plain", weight=0), {"nan_rewards": 2}, 1.0, None),
        (ONLY_OWN | own("cost"), {}, 0.0, "cost can return None, and 3 of 3 logged rewards are 0"),
        (ONLY_OWN | own("cost"), {}, -1.0, None),
        (ONLY_OWN | own("plain"), {}, 0.0, None),
        (ONLY_OWN | own("cost", "plain"), {}, 0.0, None),
        (own("cost"), {}, 0.0, None),
        (own("cost") | {"objective.weight": "normalised_parts"}, {}, 1.0, "z-score"),
    ],
)
def test_only_a_cell_that_trained_on_an_unknown_reward_is_outdated(cell, settings, metrics, logged_reward, cause):
    provenance = json.loads((cell / "provenance.json").read_text())
    provenance["identity"] |= settings
    (cell / "provenance.json").write_text(json.dumps(provenance))
    (cell / "source" / "abc").mkdir(parents=True)
    (cell / "source" / "abc" / "own.py").write_text(SOURCE)
    change_rows(cell / "metrics.jsonl", metrics)
    change_rows(cell / "samples.jsonl", {"reward": logged_reward})
    reason = outdated_reason(CellFolder(cell))
    assert cause in reason if cause else reason is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out = []\n for c in texts:\n  value = None\n  out.append(value)\n return out", True),
        ("return [judge(text) for text in texts]", True),
        ("return list(map(silent, texts))", True),
        ("return [None] * len(texts)", True),
        ("return [TABLE.get(text) for text in texts]", True),
        ("return [judge(text) or 0.0 for text in texts]", False),
        ("found = [judge(text) for text in texts]\n return [0 if one is None else 1 for one in found]", False),
        ("if texts:\n  return reward(texts[1:])\n else:\n  return []", False),
    ],
)
def test_none_is_followed_through_variables_and_calls(body, expected):
    helpers = b"def judge(text):\n return None\ndef silent(text):\n try:\n  return int(text)\n except:\n  pass"
    assert may_return_none("reward", [f"def reward(texts):\n {body}".encode(), helpers]) == expected


def test_a_sweep_refuses_it_with_the_cause_and_the_fix(ablate, cell):
    change_rows(cell / "metrics.jsonl", {"grader_errors": 1})
    outcome = ablate(*COMMAND)
    assert outcome.code == 1
    assert outcome.cells == [cell]
    assert "could not be scored" in outcome.err
    assert "Move that folder away" in outcome.err


def test_a_longer_cell_does_not_continue_from_it(ablate):
    metrics = ablate(*BRIEF, "eval=none", "train.steps=1").cell / "metrics.jsonl"
    (row,) = read_jsonl(metrics)
    del row["unscored_rollouts"]
    write_jsonl(metrics, [row | {"grader_errors": 1}])
    longer = ablate(*BRIEF, "eval=none")
    assert longer.code == 0
    assert "continuing from" not in longer.out
