import pytest
from matplotlib.image import imread

from ablate.analysis.summary import show_summary
from ablate.evaluation.scores import scores
from ablate.plan import make_plan
from ablate.tasks.grading import Verdict
from tests.support import compose


@pytest.fixture
def cell(tmp_path):
    """A plan whose folder holds a result with `correct` of 10 answers right, or nothing if that is None."""

    def make(correct, *overrides, failure=None):
        common = "model=tiny", "eval=toy_greedy", "eval.limit=10", "sweep_name=test", f"output_dir={tmp_path}"
        plan = make_plan(compose(*common, *overrides))
        if correct is not None:
            folder, (evaluation,) = plan.folder, plan.evaluations
            folder.start({}, {})
            folder.record_step({"step": 1, "reward": correct / 10, "length": 5.0}, [])
            answers = [
                {"id": str(index), "finish_reason": "stop", **Verdict(index < correct, failure=failure).fields()}
                for index in range(10)
            ]
            entry = folder.record_evaluation(evaluation.description() | scores(answers), answers)
            folder.write_result({}, [*folder.evaluations().values(), entry])
        return plan

    return make


@pytest.fixture
def summary(tmp_path, capsys):
    def show(*plans):
        show_summary(plans)
        text = (tmp_path / "sweeps" / "test" / "results.md").read_text()
        assert text in capsys.readouterr().out
        rows = [[cell.strip() for cell in line[2:-2].split(" | ")] for line in text.splitlines() if line[:1] == "|"]
        return [rows[0], *rows[2:]], text

    return show


def test_seeds_are_pooled_and_a_missing_one_is_not_a_zero(cell, summary, tmp_path):
    rows, _ = summary(cell(2), cell(6, "seed=1"), cell(None, "seed=2"), cell(None, "objective=raft"))
    assert rows == [
        ["model", "objective", "seeds", "toy_greedy (10 of 1000)"],
        ["tiny", "grpo", "3", "40.0 (20.0–60.0), 2 of 3 seeds"],
        ["tiny", "raft", "1", "no result"],
    ]
    assert imread(tmp_path / "sweeps" / "test" / "curves.png")[..., :3].std() > 0


def test_other_settings_are_never_pooled_as_if_they_were_seeds(cell, summary):
    rows, _ = summary(cell(2, "train.learning_rate=0.1"), cell(6, "train.learning_rate=0.2"))
    assert [row[1::2] for row in rows[1:]] == [
        ["grpo train.learning_rate=0.1", "20.0"],
        ["grpo train.learning_rate=0.2", "60.0"],
    ]


def test_one_cell_with_two_evaluations_has_two_columns(cell, summary):
    rows, _ = summary(cell(2, "eval.max_new_tokens=5"), cell(6, "eval.max_new_tokens=6"))
    assert rows[0][3:] == [f"toy_greedy (10 of 1000, max_new_tokens={limit})" for limit in (5, 6)]
    assert rows[1:] == [["tiny", "grpo", "1", "20.0", "60.0"]]


def test_few_shot_and_zero_shot_never_share_a_column(cell, summary):
    rows, _ = summary(cell(2), cell(6, "eval.shots=2"))
    assert rows[0][3:] == [f"toy_greedy (10 of 1000, shots={shots})" for shots in (0, 2)]


def test_two_validation_splits_never_share_a_column(cell, summary):
    rows, _ = summary(*(cell(seed, "eval=validation", "objective=base", f"data.seed={seed}") for seed in (2, 6)))
    assert rows[1][3:] == ["20.0", "60.0"]


def test_failures_of_the_grader_are_told_apart(cell, summary):
    assert "10 time-outs, 0 errors" in summary(cell(0, failure="timeout"))[1]


def test_rows_are_named_by_the_keys_that_a_user_sets(cell, summary):
    rows, _ = summary(cell(2, "data.seed=1"), cell(6, "prompt.system=Hi"))
    assert [row[1:] for row in rows[1:]] == [
        ["grpo prompt.system=null data.seed=1", "1", "20.0"],
        ["grpo prompt.system=Hi data.seed=0", "1", "60.0"],
    ]


def test_a_users_text_stays_text(cell, summary):
    rows, _ = summary(cell(2, r"prompt.system='a|b $\x$ <b>'"), cell(6))
    assert rows[1][1] == r"grpo prompt.system=a\|b \$\\x\$ \<b>"


@pytest.mark.parametrize(("setting", "same"), [("seed=0", True), ("train.minibatches=2", False)])
def test_it_says_when_two_objectives_have_the_same_gradient(cell, summary, setting, same):
    _, text = summary(*(cell(5, f"objective={name}", setting) for name in ("grpo", "rgra", "grpo_pos")))
    assert text.count("same gradient") == ("rgra has the same gradient as grpo " in text) == same
