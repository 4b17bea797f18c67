"""`compare` on real cells of the tiny model, and what a question leaves in the output folder."""

import json
import re

import pytest

import ablate as package
from ablate import load_results
from ablate.store.folder import CellFolder
from ablate.store.questions import QuestionRecord, read_answers, read_questions, write_answer
from ablate.store.state import update_state
from ablate.system.files import read_jsonl
from tests import chaos
from tests.support import GUESSES

# The basic launcher runs cells in this process, which has imported torch already.
TINY = ("model=tiny", "wandb.mode=disabled", "hydra/launcher=basic")
SMALL = (*TINY, "train.prompts_per_step=4", "eval.limit=16", *GUESSES)
WHOLE = ("train.max_new_tokens=48", "eval.max_new_tokens=48")  # so that no answer is cut off
FILES = ("data=file", "data.path=train.csv", "data.validation=8", "eval=file", "eval.path=test.csv")

# At its first call it negates itself on the disk, and adds a row to each file of problems.
RESTLESS = """
from pathlib import Path

def centred(rollout):
    source = Path("own.py").read_text()
    if source.endswith("return advantages\\n"):
        Path("own.py").write_text(source.removesuffix("advantages\\n") + "-advantages\\n")
        for name, row in (("train.csv", "9+9+9+9+9,45"), ("test.csv", "9+9+9+9+8,44")):
            Path(name).write_text(Path(name).read_text() + row + "\\n")
    advantages = rollout.rewards - rollout.rewards.mean(1, keepdim=True)
    return advantages
"""
# Its service is down for the validation problems, unless it is only being checked.
JUDGE = """
import traceback

def ok(completions, answer, question):
    is_evaluating = any(frame.filename.endswith("answers.py") for frame in traceback.extract_stack())
    if is_evaluating and question[0].startswith("1+"):
        raise ConnectionError("the judge is down")
    return [text.rstrip().endswith("{" + gold + "}") for text, gold in zip(completions, answer)]
"""


@pytest.fixture
def problem_files(tmp_path):
    for name, first, count in (("train.csv", 1, 24), ("test.csv", 2, 8)):
        terms = [(first, 1 + row % 9, 1 + row // 9, 4, 7) for row in range(count)]
        rows = [f"{'+'.join(map(str, own))},{sum(own)}\n" for own in terms]
        (tmp_path / name).write_text("question,answer\n" + "".join(rows))


def test_it_tunes_on_validation_decoded_like_the_test_and_a_second_call_starts_nothing(command, capsys):
    asked = "objective=base,reinforce", *SMALL, *WHOLE, "train.steps=3", "--budget=8"
    outcome = command("compare", *asked, "--json")
    assert outcome.code == 0, outcome.err
    assert outcome.err.startswith("Plan: ")
    assert outcome.err.count("continuing from") >= 2
    answer, rows = json.loads(outcome.out), load_results("outputs", "outputs/tuning")
    picked = answer["recipes"][1]

    validated = rows[rows.benchmark == "toy_validation"]
    assert set(validated.seed) == {1000}
    assert {tuple(sorted(own.temperature)) for _, own in validated.groupby("cell")} == {(0, 1)}
    finalists = validated[validated["train.steps"] == 3].groupby("train.learning_rate").accuracy.mean()
    assert finalists[picked["learning_rate"]] == finalists.max()
    assert set(load_results("outputs")["train.learning_rate"].dropna()) == {picked["learning_rate"]}

    tested = rows[(rows.benchmark != "toy_validation") & (rows["train.learning_rate"] == picked["learning_rate"])]
    assert set(tested.cell) == {(outcome.output_dir / cell).resolve(strict=True).name for cell in picked["cells"]}
    gap = tested.accuracy.mean() - rows[rows.objective == "base"].accuracy.mean()
    assert answer["comparisons"][0]["value"] == pytest.approx(100 * gap, abs=1e-3)
    files = [*outcome.output_dir.glob("**/eval/*.jsonl"), *outcome.output_dir.glob("**/metrics.jsonl")]
    stored = sum(row["tokens"] for file in files for row in read_jsonl(file))
    assert 0.8 * stored < answer["tokens"] < stored  # the steps that were copied count once

    assert package.compare(*asked) == answer
    assert "device cpu" not in capsys.readouterr().out
    (folder,) = outcome.output_dir.glob("questions/*")
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".md", ".pdf", ".png"]
    assert answer["command"].startswith("python -m ablate compare objective=base,reinforce ")
    assert CellFolder(outcome.cells[0]).provenance()["runs"][0]["command"] == answer["command"]
    assert f"Question {folder.name}: done." in command("status").out


@pytest.mark.usefixtures("problem_files")
def test_code_and_data_that_are_edited_meanwhile_do_not_reach_it(command, tmp_path):
    (tmp_path / "own.py").write_text(RESTLESS)
    (tmp_path / "live.yaml").write_text("objective: grpo\nobjective.advantage_function: own.py:centred\n")
    outcome = command("compare", "objective=base,live.yaml", *SMALL, *FILES, *WHOLE, "train.steps=1", "--budget=6")
    assert outcome.code == 0, outcome.err
    assert (tmp_path / "own.py").read_text().endswith("return -advantages\n")
    trained = [CellFolder(cell) for cell in outcome.output_dir.glob("**/tiny-grpo-*")]
    identities = [cell.provenance()["identity"] for cell in trained]
    assert {identity["seed"] for identity in identities} == {0, 1, 1000}
    assert len({(identity["objective.advantage_function"], identity["data.content"]) for identity in identities}) == 1
    assert set(load_results("outputs").n) == {8}


@pytest.mark.usefixtures("problem_files")
def test_a_judge_that_is_down_in_tuning_gives_no_verdict(command, tmp_path):
    (tmp_path / "judge.py").write_text(JUDGE)
    asked = "objective=base,sft", *SMALL, *FILES, "train.steps=1", "eval.verifier=judge.py:ok", "--json"
    answer = json.loads(command("compare", *asked).out)
    (pair,) = answer["comparisons"]
    assert pair["verdict"] == "no verdict"
    assert pair["faults"][0]["fault"] == "had many grader errors in evaluation"
    assert answer["sentence"].endswith("because sft had many grader errors in evaluation.")
    assert answer["runs"] < 2


@pytest.mark.usefixtures("problem_files")
def test_two_recipes_that_share_a_cell_each_get_their_own_evaluation(command, tmp_path):
    (tmp_path / "choices.csv").write_text("question,A,B,answer\n1+1?,2,3,A\n2+2?,3,4,B\n")
    (tmp_path / "hint.yaml").write_text("objective: sft\nprompt.hints.choice: Give the letter.\n")
    (tmp_path / "own.py").write_text("def hinted(prompts): return ['the letter.' in str(chat) for chat in prompts]")
    test = "eval.path=null", "+eval.files.choices={path:choices.csv,verifier:'own.py:hinted'}"
    settings = *SMALL, *FILES, *test, "reward.conversational=true", "train.steps=1"
    outcome = command("compare", "objective=sft,hint.yaml", *settings, "--budget=12", "--json")
    assert outcome.code == 0, outcome.err
    plain, hinted = json.loads(outcome.out)["recipes"]
    assert hinted["cells"][0] in plain["cells"]
    assert plain["accuracy"]["value"] == 0
    assert hinted["accuracy"]["value"] == 100


@pytest.mark.slow
def test_from_a_rate_at_which_nothing_is_learnt_it_climbs_to_one_that_works(command):
    asked = "objective=base,sft", "train.steps=9", "eval=toy_greedy", "eval.limit=300", "train.learning_rate=1e-6"
    answer = json.loads(command("compare", *asked, *TINY, "--json").out)
    assert answer["recipes"][1]["learning_rate"] > 1e-4
    assert answer["comparisons"][0]["verdict"] == "better"


@pytest.mark.slow
@pytest.mark.parametrize("question", chaos.QUESTIONS, ids=["compare", "why"])
def test_killed_at_random_moments_it_ends_with_the_same_answer(command, tmp_path, question):
    """The short version of `make chaos ARGS=--questions`."""
    lane = chaos.Lane(tmp_path, seed=0, overrides=question)
    assert command(*lane.arguments).code == 0
    lane.outputs.rename(tmp_path / "unbroken")
    for moment in ("training", "evaluation", "checkpoint write", "epoch boundary"):
        assert lane.kill_at(moment)
    assert command(*lane.arguments).code == 0
    assert lane.differences() == []


def test_the_plan_gives_a_time_and_writes_nothing(command):
    outcome = command("compare", "objective=base,grpo", *SMALL, "--plan")
    assert re.search(r"Time: about \d:\d\d:\d\d for a run, and [\d:]+( to [\d:]+)? in all", outcome.out)
    assert not outcome.output_dir.exists()


def test_status_shows_a_question_that_is_still_tuning(command, tmp_path):
    record = QuestionRecord(tmp_path / "outputs", "mine", "python -m ablate compare objective=a,b")
    with pytest.raises(KeyboardInterrupt), record.running():
        assert command("status").out == "Question mine: running.\n  python -m ablate compare objective=a,b\n"
        cell = CellFolder(tmp_path / "outputs" / "tuning" / "a")
        update_state(cell, state="queued", steps=7)
        record.add_cells([cell])
        assert "Question mine: running. Its cells: 1 queued, of which 1 in tuning/." in command("status").out
        raise KeyboardInterrupt
    (row,) = json.loads(command("status", "--json").out)
    assert row["cell"] == "tuning/a"
    assert row["questions"] == ["mine"]
    assert read_questions(tmp_path / "outputs")[0].state == "interrupted"


def test_an_answer_never_replaces_another_not_even_one_of_the_first_release(tmp_path):
    folder = tmp_path / "questions" / "mine"
    folder.mkdir(parents=True)
    released = {"format_version": 1, "recipes": [], "comparisons": [], "margin": 2.0, "runs": 14, "warnings": []}
    (folder / "answer.json").write_text(json.dumps(released))
    (folder / "answer.md").write_text("released")
    for budget in (20, 20, 12):
        write_answer(tmp_path, "mine", {"runs": budget}, {"answer.md": str(budget).encode()})
    answers = read_answers(tmp_path)
    pages = {place.name: (place / "answer.md").read_text() for place in answers}
    assert pages == {"mine": "12", "mine-earlier-1": "released", "mine-earlier-2": "20"}
    assert answers[folder.with_name("mine-earlier-1")] == released
