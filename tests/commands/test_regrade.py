import json

import pytest

from ablate.cell.regrade import is_outdated
from ablate.grading import GRADER_VERSION
from ablate.store.folder import CellFolder
from ablate.system.files import read_jsonl, write_json, write_jsonl
from tests.support import QUICK


def as_by_an_older_grader(cell, entry):
    """One that found nothing right."""
    old = {"correct": False, "grader_version": 1}
    write_jsonl(cell / entry["file"], [row | old for row in read_jsonl(cell / entry["file"])])
    return entry | old | {"correct": 0, "accuracy": 0.0}


@pytest.mark.parametrize("by", ["regrade", "the same command"])
def test_stored_answers_get_the_current_graders_verdicts_without_generating(ablate, command, by):
    cell = ablate(*QUICK, "eval.every=1", "label=kept").cell
    answers = {file: file.read_text() for file in cell.glob("eval*/*.jsonl")}
    result = json.loads((cell / "result.json").read_text())
    (entry,) = result["evaluations"]
    write_json(cell / "result.json", result | {"evaluations": [as_by_an_older_grader(cell, entry)], "benchmarks": {}})
    write_jsonl(
        cell / "eval_steps.jsonl", [as_by_an_older_grader(cell, e) for e in read_jsonl(cell / "eval_steps.jsonl")]
    )

    outcome = command("regrade") if by == "regrade" else ablate(*QUICK, "label=kept")
    assert (outcome.code, "verdicts changed" in outcome.out, "took" in outcome.out) == (0, True, False)
    assert {file: file.read_text() for file in answers} == answers
    assert (len(answers), entry["grader_version"], entry["correct"] > 0) == (3, GRADER_VERSION, True)
    history = {"earlier_gradings": [{"grader_version": 1, "correct": 0}]}
    assert json.loads((cell / "result.json").read_text()) == result | {"evaluations": [entry | history]}
    assert "0 of 24 verdicts changed" in command("regrade", str(cell)).out


def test_a_damaged_cell_is_left_as_it_is_and_the_others_are_regraded(ablate, command):
    damaged, whole = ablate("-m", *QUICK, "objective=base", "seed=0,1").cells
    (file,) = damaged.glob("eval/*")
    write_jsonl(file, read_jsonl(file)[:5])
    before = (damaged / "result.json").read_text()
    outcome = command("regrade", "outputs")
    assert (outcome.code, "should hold 8 whole answers" in outcome.err, whole.name in outcome.out) == (1, True, True)
    assert (damaged / "result.json").read_text() == before


@pytest.mark.parametrize(("folder", "words"), [("nowhere", "no folder nowhere"), (".", "holds no cells")])
def test_a_wrong_folder_is_refused(command, folder, words):
    command("regrade", folder).assert_refused(words)


def test_old_verdicts_on_the_way_make_a_cell_outdated_too(tmp_path):
    folder = CellFolder(tmp_path)
    for step, version in enumerate([GRADER_VERSION, GRADER_VERSION - 1], 1):
        folder.record_step_evaluation(step, {"key": "toy", "grader_version": version}, [])
        assert is_outdated(folder) == (version < GRADER_VERSION)
