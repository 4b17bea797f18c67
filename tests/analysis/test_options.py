"""The report's options, several folders as one study, and what it takes to repeat one."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest

from ablate import load_accuracy_curves, load_comparisons, load_results
from ablate.analysis.reading.names import full_name
from ablate.analysis.tables.latex import as_latex
from ablate.config.keys import flatten
from ablate.objectives.formula import in_words
from ablate.objectives.parts import active_parts
from ablate.system import paths
from ablate.tasks.catalog import BENCHMARKS, TRAINING_SETS
from ablate.tasks.descriptions import described
from tests.analysis.made_up import answers, cell, evaluate, first, seeds
from tests.support import BRIEF, compose


@pytest.fixture
def four(root):
    for name, rights in {"base": [40] * 3, "grpo": [100, 110, 90], "raft": [70, 90, 80], "sft": [112, 92, 90]}.items():
        seeds(root, name, rights)


def test_rows_choose_and_order_what_is_shown_and_make_no_difference_surer(four, table, report):
    assert [row["objective"] for row in table("benchmarks", rows=["raft", "grpo"])] == ["raft", "grpo"]
    (kept,) = table("differences", rows=["raft", "grpo"])
    assert kept in table("differences")
    assert kept["p_corrected"] > kept["p"]
    assert "correction over 6 overall comparisons" in report(rows=["raft", "grpo"]).evidence[0].notes[1]


def test_display_names_and_a_baseline_reach_the_answer_the_tables_and_the_legend(four, root, report, table):
    cell(root, "grpo", settings={"train.learning_rate": 1}, curves={"reward": [1], "length": [1]})
    names = ["grpo train.learning_rate=1e-05 train.steps=75=GRPO (lr=small)", "m=Model", "test=Test", "raft=RAFT"]
    options = {"names": [*names, "train.learning_rate=LR"], "baseline": "raft"}
    made = report(**options)
    assert made.answer[0].startswith("On Test, the baseline, RAFT, scores 40.0%, and GRPO (lr=small) and sft tie")
    assert "points above RAFT" in made.answer[1]
    assert [heading.text for heading in made.accuracies[0].headings][2:] == [
        *("LR", "train.steps", "seeds", "Test", "against RAFT")
    ]
    assert [(row["model"], row["against_baseline"]) for row in table("benchmarks", **options)][:2] == [
        ("Model", -20),
        ("Model", 10),
    ]
    assert "RAFT" not in {row["objective"] for row in table("differences", **options)}
    assert list(made.plots[0].legend) == ["grpo LR=1 train.steps=1"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rows grpo,rft", "--rows rft fits no row. Choose from: base; grpo; raft; sft"),
        ("--baseline none", "--baseline none fits no row"),
        ("--name gpro=GRPO", "names nothing"),
        ("--name grpo", "Write OLD=NEW"),
        ("--name grpo=raft", "two rows or two models the same name"),
        ("--smoothing 0", "or 1 for none"),
        ("--select-keys train.learning_rate", "Add --select-on"),
        ("--select-on test --select-keys train.learning_rate", "in which no objective's cells differ"),
    ],
)
def test_a_bad_option_is_refused(four, root, command, flags, words):
    outcome = command("report", *flags.split())
    assert (outcome.code, words in outcome.err, (root / "report").exists()) == (1, True, False)


@pytest.fixture
def tuned(root):
    """With the true reward the middle rate is best, and with the placebo the largest."""
    for control, rights in {"none": [100, 120, 110], "random": [10, 20, 30]}.items():
        for rate, right in enumerate(rights, 1):
            settings = {"train.learning_rate": rate, "reward.control": control}
            cell(root, settings=settings, validation=first(right), test=first(right))


def test_a_control_is_not_tuned_away_and_a_pick_at_the_edge_is_warned_of(tuned, report, table):
    options = {"select_on": "validation", "select_keys": ["train.learning_rate"]}
    rows = [(row["reward.control"], row["train.learning_rate"]) for row in table("benchmarks", **options)]
    assert rows == [("none", 2), ("random", 3)]
    (edge,) = (each for each in report(**options).warnings if "edge of the grid" in each)
    assert "train.learning_rate=3 is the largest" in edge
    warnings = " ".join(report(select_on="validation").warnings)
    assert ("reward.control, so the report no longer compares its values" in warnings, "edge" in warnings) == (
        True,
        False,
    )


def test_the_latex_has_the_best_in_bold_and_the_chosen_settings_beside_it(tuned, root, report):
    cell(root, "raft", settings={"train.learning_rate": 2}, validation=first(1), test=first(1))
    text = as_latex(report(select_on="validation").accuracies[1])
    assert r"m & grpo & none & 2 & 1 & \textbf{60.0}" in text
    assert (text.count(r"\textbf"), text.count(r"\toprule")) == (1, 1)


def test_a_long_table_becomes_floats_that_hold_every_row(four, report):
    sheet = report().evidence[0]
    text = as_latex(replace(sheet, rows=[*sheet.rows] * 20))
    assert text.count(r"\begin{table*}") == 3
    assert text.count("3 / 3") == 120


def test_several_folders_are_one_study_in_which_a_copy_counts_once(four, root, tmp_path, command):
    other = tmp_path / "other"
    seeds(other, "rgra", [1, 2, 3])
    for each in root.glob("m-base-*"):
        shutil.copytree(each, other / each.name)
    assert len(load_results(root, other)) == len(load_results([other, root, other])) == 15
    assert len(load_comparisons(root, other)) == 10
    outcome = command("report", "outputs", "other")
    assert "Cells that are in several folders count once: there are 3" in outcome.out
    assert "outputs and other: 15 cells" in (tmp_path / "report" / "report.md").read_text()
    evaluate(cell(other, "grpo"), "test", answers(first(7)))
    assert "is used, though that in other has other results on test" in command("report", "outputs", "other").out


def test_the_settings_that_differ_and_those_that_are_shared(four, root, table):
    differing = [
        tuple(row.values()) for row in table("settings_that_differ") if row["setting"] == "train.learning_rate"
    ]
    assert differing == [("train.learning_rate", "1e-05", "grpo; raft"), ("train.learning_rate", "0.0001", "sft")]
    shared = {row["setting"]: row["value"] for row in table("shared_settings")}
    assert (shared["model.lora.rank"], shared["seeds"], "train.learning_rate" in shared) == ("128", "[0, 1, 2]", False)


def test_the_recorded_command_repeats_the_sweep_and_hides_a_token(command, tmp_path, table, root):
    (tmp_path / "mine" / "prompt").mkdir(parents=True)
    (tmp_path / "mine" / "prompt" / "own.yaml").write_text("system: null\n")
    arguments = "--config-dir", "mine", *BRIEF, "prompt=own", "objective=base", "wandb.mode=disabled"
    assert command(*arguments, "prompt.template='{question} '", "+hydra.job.env_set.HF_TOKEN=hf_abc").code == 0
    (row,) = table("commands")
    assert row["command"].startswith("python -m ablate --config-dir mine model=tiny")
    assert "hf_abc" not in row["command"]
    assert "finished already" in command(*shlex.split(row["command"])[3:]).out
    assert {"name": "device", "value": "cpu", "cells": 1} in table("versions")
    assert {"ablate", "torch", "transformers"} < {row["name"] for row in table("versions")}


def test_status_shows_what_tells_cells_apart_before_they_start(ablate, command, monkeypatch):
    monkeypatch.setattr("ablate.sweep.launchers.local.LocalLauncher.check", lambda *_: None)
    monkeypatch.setattr("ablate.sweep.launchers.local.LocalLauncher.launch", lambda *_: None)
    ablate("-m", *BRIEF, "objective=base,grpo", "train.learning_rate=0.1,0.2", "data.size=8,16")
    cells = json.loads(command("status", "--json").out)
    assert {each["state"] for each in cells} == {"queued"}
    assert sorted(tuple(each["settings"].items()) for each in cells) == [
        (),
        *((("data.size", size), ("train.learning_rate", rate)) for size in (8, 16) for rate in (0.1, 0.2)),
    ]
    assert "data.size=16 train.learning_rate=0.2  queued" in command("status").out


def test_the_untrained_model_gives_step_0_also_on_a_benchmark_that_is_only_for_curves(ablate, root):
    curve = *BRIEF, "eval=toy_greedy", "eval.every=2", "eval.every_benchmarks=[toy_validation]"
    assert [ablate(*curve, f"objective={name}").code for name in ("base", "grpo")] == [0, 0]
    assert load_accuracy_curves(root).step.tolist() == [0, 2]
    assert "finished already" in ablate(*curve, "objective=base").out


def test_every_objective_has_its_bare_name_and_like_every_task_words_of_its_own():
    names = [file.stem for file in (paths.CONF / "objective").glob("*.yaml")]
    objectives = [compose(f"objective={name}", "teacher.path=some").objective for name in names]
    assert len(set(map(in_words, objectives))) == len(names)
    assert [full_name(own.name, flatten(active_parts(own), "objective.")) for own in objectives] == names
    assert [name for name in (*BENCHMARKS, *TRAINING_SETS) if described(name) == described("mine")] == []
