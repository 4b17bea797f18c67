"""The maths grader is refused on a task that it cannot judge, wherever its verdict would be used."""

import json

import pytest

from ablate.cell.planning import make_plan
from ablate.grading.suitability import check_suitable
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem
from tests.support import compose

PROSE = "The court found for the tenant."
OWN_REWARD = "reward.functions=[own.py:short] reward.correct=0"


def check(*golds):
    check_suitable([Problem(str(index), "Take 3, 1, 2.", gold) for index, gold in enumerate(golds)], "a file", "")


@pytest.mark.parametrize(
    ("gold", "cause"),
    [
        (PROSE, "prose"),
        (r"\text{It rises, and then it falls}", "prose"),
        ("法院判决房客胜诉并退还押金", "prose"),
        ("def add(a, b):\n    return a + b", "code"),
        ("select name from users", "code"),
        ("text.split()", "code"),
        ('{"city": "Oslo"}', "structured data"),
        ("1 0\n0 1", "several lines"),
        ("1, 2, 3", "any order"),
        ("2021-03-04", "a date"),
        ("10:30", "a time"),
        ("0010", "a string of digits"),
        ("H2O", "a code"),
        ("e2e4", "a code"),
        ("", "no answer"),
    ],
)
def test_an_answer_that_no_rule_can_match_is_refused_with_its_kind(gold, cause):
    with pytest.raises(AblateError, match=cause):
        check(gold)


def test_values_and_short_names_pass_and_so_does_a_rare_sentence():
    fitting = ["18", "New York", "no real solutions", "[1, 2, 3]", "2, 3, 5", r"x = 1 \text{ or } x = 2 \text{ or } 3"]
    fitting += [r"5 \text{ miles per hour}", "\\begin{pmatrix}1\\\\\n2\\end{pmatrix}", "np.sqrt(2)", "直角三角形"]
    for gold in (*fitting, "025", "1e5", "2x", "sqrt2", "3:4", "-5"):
        check(gold)
    check(*fitting, PROSE)
    with pytest.raises(AblateError, match="3 of its 13 answers"):
        check(*fitting, *[PROSE] * 3)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"Who won case {number}?", "answer": PROSE} for number in range(20)]
    (tmp_path / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "own.py").write_text("def short(completions):\n    return [len(c) < 9 for c in completions]\n")


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("objective=grpo", "reward.verifier"),
        (f"objective=raft_pp {OWN_REWARD}", "reward.verifier"),
        ("objective=sft eval=validation data.validation=4", "eval.verifier"),
        ("objective=base eval=file eval.path=cases.jsonl", "eval.verifier"),
    ],
)
def test_a_plan_that_would_use_its_verdict_is_refused(files, overrides, key):
    with pytest.raises(AblateError, match=f"cannot judge .* Set {key}="):
        make_plan(compose("model=tiny", "data=file", "data.path=cases.jsonl", *overrides.split()))


@pytest.mark.parametrize(
    "overrides",
    ["objective=sft", f"objective=grpo {OWN_REWARD}", "reward.verifier=own.py:short", "reward.control=random"],
)
def test_a_plan_that_does_without_its_verdict_is_made(files, overrides):
    plan = make_plan(compose("model=tiny", "data=file", "data.path=cases.jsonl", *overrides.split()))
    assert len(plan.problems) == 20
