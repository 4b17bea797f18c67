"""A report never gives a verdict on a score that an earlier release got wrong."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from ablate import load_results
from ablate.store.folder import CellFolder
from ablate.store.outdated_scores import with_flaw
from ablate.system.files import read_jsonl, write_jsonl
from tests.support import BRIEF

RELEASED = Path(__file__).with_name("format_1") / "tiny-sft-s0-1c9983b1"
OWN_TEST = {"benchmark": "mine"}


def change_settings(cell, settings):
    config = yaml.safe_load((cell / "config.yaml").read_text())
    for key, value in settings.items():
        section, name = key.split(".")
        config[section][name] = value
    (cell / "config.yaml").write_text(yaml.safe_dump(config))


def as_released(cell):
    """Remove the field by which an entry shows that it was checked."""
    result = json.loads((cell / "result.json").read_text())
    for entry in result["evaluations"]:
        del entry["overlap"]
    (cell / "result.json").write_text(json.dumps(result))


@pytest.fixture
def cell(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "outputs" / RELEASED.name)


@pytest.mark.parametrize(
    ("settings", "fields", "flaw"),
    [
        ({}, OWN_TEST, None),
        ({"prompt.chat_template": False}, {}, None),
        ({"prompt.chat_template": False}, {"shots": {"math": 3}}, "go on to questions of its own"),
        ({"prompt.chat_template": False}, {"shots": {"math": 3}, "overlap": 0}, None),
        ({"reward.verifier": "own.py:ok"}, {}, None),
        ({"reward.verifier": "own.py:ok"}, OWN_TEST, "in place of reward.verifier"),
        ({"reward.verifier": "own.py:ok"}, OWN_TEST | {"verifier": "ok@abc"}, None),
    ],
)
def test_settings_that_were_handled_wrongly_mark_the_score(cell, settings, fields, flaw):
    change_settings(cell, settings)
    (entry,) = CellFolder(cell).evaluations().values()
    found = with_flaw(CellFolder(cell), entry | fields).get("flaw")
    assert flaw in found if flaw else found is None


def test_a_logged_training_problem_among_the_answers_is_a_fault_in_the_frames_and_in_status(cell, command):
    change_settings(cell, {"data.name": "file"})
    assert list(load_results().health) == ["ok"]
    answer, samples = read_jsonl(next(cell.glob("eval/*")))[0], read_jsonl(cell / "samples.jsonl")
    write_jsonl(cell / "samples.jsonl", [*samples, samples[0] | {key: answer[key] for key in ("question", "gold")}])
    assert "on problems that it was trained on" in load_results().health[0]
    assert "on problems that it was trained on" in command("status").out


def test_the_command_replaces_such_a_score_or_confirms_it_if_that_is_what_it_asks_for(ablate, command, tmp_path):
    (tmp_path / "own.py").write_text("def always(completions):\n    return [True] * len(completions)\n")
    (tmp_path / "mine.csv").write_text("question,answer\n1+1,999\n")
    arguments = *BRIEF, "objective=base", "eval=file", "eval.path=mine.csv", "reward.verifier=own.py:always"
    as_released(ablate(*arguments, "eval.verifier=grader").cell)
    assert "in place of reward.verifier" in load_results().health[0]

    assert ablate(*arguments).code == 0
    assert load_results()[["accuracy", "health"]].values.tolist() == [[1, "ok"]]

    assert "finished already" in ablate(*arguments, "eval.verifier=grader").out
    assert set(load_results().health) == {"ok"}
