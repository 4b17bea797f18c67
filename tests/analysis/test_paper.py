import csv
import json

import pytest

from ablate.analysis import paper
from ablate.analysis.options import Options
from ablate.analysis.reading.score_table import read_score_table
from ablate.analysis.report import make_report
from ablate.cell.planning import make_plans
from ablate.store.identity import omitted_settings
from ablate.system.errors import AblateError
from ablate.tasks.catalog import BENCHMARKS
from tests.analysis.made_up import answers, cell, evaluate, first, grid
from tests.support import compose, real


def read(file):
    with file.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def test_the_papers_own_table(command, tmp_path):
    outcome = command("report", str(paper.RESULTS))
    assert "17 wins, 9 losses and 1 tie (sign test p = 0.17)" in outcome.out
    assert outcome.out.count("UNDECIDED. With one seed, training variance is unknown") == 3
    means = {
        (name, row["model"], row["objective"]): float(row["mean"])
        for name in ("table1", "table2", "table3")
        for row in read(tmp_path / "report" / f"{name}.csv")
    }
    assert (means["table1", "llama1b", "base"], means["table2", "qwen15", "rgra"]) == (17.18, 69.3)
    (line,) = (line for line in (tmp_path / "report/table1.md").read_text().splitlines() if "llama1b | base" in line)
    assert line.split("|")[-2].split()[0] == "17.2"


def test_cells_that_hold_only_a_result_are_enough(root, table):
    for row in read(paper.RESULTS):
        folder = root / f"{row['model']}-{row['objective']}-s0-00000000"
        folder.mkdir(parents=True)
        scores = {name: {"n": n, "accuracy": float(row[name]) / 100} for name, (_, n) in paper.BENCHMARKS.items()}
        labels = {"format_version": 1, "model": row["model"], "objective": row["objective"], "seed": 0}
        (folder / "result.json").write_text(json.dumps(labels | {"benchmarks": scores}))
    (row,) = (row for row in table("wins") if (row["objective"], row["against"]) == ("rgra", "grpo"))
    assert (row["wins"], row["losses"], row["ties"], round(row["p"], 2)) == (17, 9, 1, 0.17)


def test_our_defaults_are_the_settings_by_which_cells_are_matched():
    configs = [compose(f"objective={name}", "model=llama1b", "eval=amc23") for name in paper.OBJECTIVES]
    for plan in real(lambda: make_plans(configs)):
        parts = paper.OBJECTIVES[plan.config.objective.name]
        stated = parts | paper.TRAINING[parts["objective.source"]] | {"model.path": paper.MODELS["llama1b"]}
        ours = omitted_settings(plan.identity) | plan.identity
        ours |= {"data.name": plan.config.data.name, "data.size": plan.config.data.size}
        assert {key: ours.get(key) for key in stated} == stated
        choices = paper.OUR_CHOICES
        assert all(choices[key] == value for key, value in ours.items() if key in choices)
        assert paper.EVALUATION.items() <= plan.evaluations[0].settings.items()
    assert all(len(real(BENCHMARKS[name].problems)) == size for name, (_, size) in paper.BENCHMARKS.items())


def test_only_a_cell_with_the_papers_settings_is_set_beside_it(root, table, report):
    folder = cell(root, "rgra", model="qwen05", amc23=first(6, 40))
    evaluate(folder, "gsm8k", answers(first(4, 8)), partial=True, total=1319)
    cell(root, "grpo", model="qwen05", settings={"train.steps": 2}, amc23=first(6, 40))
    cell(root, "grpo", model="other", amc23=first(6, 40))
    assert table("benchmarks_paper") == [
        {"model": "qwen05", "objective": "rgra", "train.steps": 75, "amc23": 10.0, "amc23_difference": 5.0}
    ]
    assert "in eval.limit and train.steps are not compared" in report().accuracies[0].notes[-1]


def test_a_choice_that_the_paper_leaves_open_is_named_beside_its_figure(root, report):
    folder = cell(root, "raft", model="qwen05", settings={"objective.aggregation": "constant"})
    evaluate(folder, "amc23", answers(first(6, 40)), shots={"math": 8})
    assert report().accuracies[1].notes[1].endswith("for eval.shots and objective.aggregation.")


def test_the_three_tables_have_the_papers_columns_and_a_mean_of_those_alone(root, report):
    grid(root, ["qwen05"], seed_count=1, problems=12, characters=5)
    sheets = {sheet.name: sheet for sheet in report().accuracies}
    assert list(sheets) == [f"table{index}{ending}" for index in "123" for ending in ("", "_paper")]
    names, rows = sheets["table3"].records()
    row = dict(zip(names, rows[1], strict=True))
    assert [each.text for each in sheets["table3"].headings[3:]] == [
        "MMLU-STEM",
        "Gaokao2024",
        "Gaokao2024 by file",
        "Mean",
    ]
    assert row["mean"] == pytest.approx((row["mmlu_stem"] + row["gaokao2024"]) / 2, abs=1e-3)
    (result,) = root.glob("qwen05-grpo-*/result.json")
    stored = json.loads(result.read_text())["evaluations"][-1]["mean_over_subsets"]
    assert row["gaokao2024 by file"] == pytest.approx(100 * stored, abs=1e-3)


def test_a_table_from_a_spreadsheet_with_seeds_and_gaps(tmp_path):
    (file := tmp_path / "scores.csv").write_bytes(
        "Model;Objective;Seed;GSM8K;MATH\r\nm;grpo;0;41,5;\r\nm;grpo;1;43,5 %;2\r\n".encode("utf-8-sig")
    )
    (row,) = make_report([file], Options()).accuracies[0].rows
    assert [(each.text, each.mark) for each in row[2:5]] == [("2", ""), ("42.5", ""), ("2.0", "1 of 2 seeds")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a table of accuracies"),
        ("question,answer\n1,2", "not a table of accuracies"),
        ("model,objective,gsm8k,lr\nm,grpo,40,1", "column lr"),
        ("model,objective,gsm8k\nm,grpo,140", "line 2: gsm8k is 140"),
        ("model,objective,gsm8k\nm,grpo,0.4", "in percent"),
        ("model,objective,gsm8k\nm,grpo,41,5", "line 2 has 4 cells"),
        ("model,objective,gsm8k\nm,grpo,40\nm,grpo,41", "line 3 repeats"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, words):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(AblateError, match=words):
        read_score_table(tmp_path / "scores.csv")
