"""`load_comparisons`, against planted effects and against the report's own table."""

import subprocess
import sys

import pandas as pd
import pytest

from ablate.analysis.frames import load_comparisons, load_results
from tests.analysis.made_up import cell, first, seeds

NUMBERS = ["difference", "difference_low", "difference_high", "p", "p_corrected"]
COLUMNS = [
    *("model", "variant", "against", "evaluation", "overall", "seeds", "seeds_against"),
    *(*NUMBERS, "verdict", "also_differs_in", "health", "sentence"),
]


@pytest.mark.parametrize(("raft", "planted"), [([100, 103, 103], -0.25), ([180, 183, 183], 0.15)])
def test_a_planted_effect_is_found_with_its_sign_and_in_the_unit_of_the_results(root, raft, planted):
    seeds(root, "grpo", [150, 152, 154])
    seeds(root, "raft", raft)
    (row,) = load_comparisons(str(root)).itertuples()
    assert (row.model, row.variant, row.against, row.evaluation) == ("m", "raft", "grpo", "test")
    assert (row.overall, row.seeds, row.seeds_against, row.verdict) == (True, 3, 3, "real")
    assert row.difference == pytest.approx(planted)
    assert planted - 0.08 < row.difference_low < planted < row.difference_high < planted + 0.08
    means = load_results(root).groupby("variant").accuracy.mean()
    assert row.difference == pytest.approx(means[row.variant] - means[row.against])


def test_it_agrees_with_the_table_of_the_report(root, command):
    cell(root, "base", a=first(50), b=first(90))
    cell(root, "reinforce", a=first(20), b=first(30))
    for seed in range(3):
        for name in ("grpo", "rgra"):
            cell(root, name, seed, a=first(150 + seed), b=first(95 + 9 * seed))
        cell(root, "raft", seed, settings={"train.learning_rate": 0.5}, a=first(99 - seed), b=first(100))
    command("report")
    frame, table = load_comparisons(root), pd.read_csv(root / "report" / "differences.csv")
    names = {"objective": "variant", "benchmark": "evaluation", "verdict_also_differs_in": "also_differs_in"}
    table = table.rename(columns=names | {"verdict_health": "health", "verdict_sentence": "sentence"})
    table = table.astype({"health": "str"}).fillna({"also_differs_in": "", "health": "ok"})
    table[NUMBERS[:3]] /= 100
    pd.testing.assert_frame_equal(frame.drop(columns="overall"), table, atol=1e-6, rtol=0)
    assert set(frame.verdict) == {"real", "not shown", "these runs only", "same gradient"}
    assert set(frame.also_differs_in) == {"", "train.learning_rate"}
    assert list(frame.evaluation[frame.overall]) == ["mean of a and b"] * 10


def test_with_nothing_to_compare_it_has_the_same_columns_and_types(root):
    seeds(root, "grpo", [150, 152])
    empty = load_comparisons(root)
    assert (list(empty), len(empty)) == (COLUMNS, 0)
    seeds(root, "rgra", [150, 152])
    twins = load_comparisons(root)
    assert twins[["p", "p_corrected"]].isna().values.tolist() == [[True, True]]
    assert twins.dtypes.to_dict() == empty.dtypes.to_dict()
    assert list(empty.select_dtypes(float)) == NUMBERS


def test_it_warns_of_answers_that_it_could_not_pair(root, capsys):
    seeds(root, "grpo", [150])
    (file,) = seeds(root, "raft", [100])[0].path.glob("eval/*")
    file.unlink()
    assert load_comparisons(root).difference.tolist() == [-0.25]
    assert f"{file.name} is missing" in capsys.readouterr().err


def test_it_does_not_import_torch(root):
    seeds(root, "grpo", [150])
    seeds(root, "raft", [100])
    program = "import sys; from ablate.analysis.frames import *; "
    program += "print(len(load_comparisons(sys.argv[1])), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, root], text=True) == "1 False\n"
