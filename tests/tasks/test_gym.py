"""Against the real reasoning-gym."""

import json

import pytest

from ablate.cell.planning import make_plan
from ablate.grading import Attempt, grade_all
from ablate.system.files import read_jsonl
from ablate.tasks import gym
from tests.support import BRIEF, compose

SUMS = ("data=reasoning_gym", "eval=reasoning_gym", "data.task=chain_sum", "data.size=40", "data.validation=10")
SUMS += ("+data.options={min_terms:2,max_terms:2,min_digits:1,max_digits:1}",)


def verdicts(problem, *responses):
    attempts = [Attempt(problem.gold, each, kind=problem.kind, item=problem.item) for each in responses]
    found = grade_all(attempts)
    assert [each.failure for each in found] == [None] * len(found)
    return [each.correct for each in found]


def test_the_splits_of_a_small_task_are_disjoint_and_without_repeats():
    plan = make_plan(compose("model=tiny", *SUMS))
    parts = plan.split.train, plan.split.validation, plan.evaluations[0].problems
    questions = [problem.question for part in parts for problem in part]
    assert (len(parts[0]), len(parts[1]), 20 < len(parts[2]) < 100) == (40, 10, True)
    assert len(set(questions)) == len(questions)


def test_only_cells_that_the_grader_rewards_on_it_differ_from_those_of_its_first_grading():
    def version(*overrides):
        return make_plan(compose("model=tiny", *overrides)).identity.get("reward.gym_version")

    assert version(*SUMS, "objective=grpo") == 2
    assert version(*SUMS, "objective=sft") is None
    assert version(*SUMS, "objective=base") is None
    assert version("objective=grpo") is None


def test_a_cell_trains_and_its_answers_can_be_graded_again(ablate, command):
    cell = ablate(*BRIEF, *SUMS).cell
    (file,) = cell.glob("eval/reasoning_gym_chain_sum-*")
    rows = read_jsonl(file)
    file.write_text("".join(json.dumps(row | {"response": rf"\boxed{{{row['gold']}}}"}) + "\n" for row in rows))
    assert command("regrade").code == 0
    assert [row["correct"] for row in read_jsonl(file)] == [True] * 8


def test_only_a_full_score_of_the_extracted_answer_counts():
    (word,) = gym.problems("spell_backward", {}, "test", 1)
    texts = rf"It is \boxed{{{word.gold}}}", f"<answer>{word.gold}</answer>", rf"\boxed{{{word.gold}x}}"
    assert verdicts(word, *texts, f"<think>{texts[0]}", "") == [True, True, False, False, False]


@pytest.mark.parametrize("task", ["game_of_life_halting", "rearc"], ids=["accepts any text", "compares tuples"])
def test_a_scorers_quirk_gives_no_wrong_verdict(task):
    (problem,) = gym.problems(task, {}, "test", 1)
    other = {"True": "False", "False": "True"}.get(problem.gold, "1 2")
    assert verdicts(problem, *(rf"\boxed{{{each}}}" for each in (problem.gold, other, "no idea"))) == [
        True,
        False,
        False,
    ]


def test_an_answer_that_a_scorer_evaluates_has_no_effect(tmp_path):
    (matrix,) = gym.problems("spiral_matrix", {}, "test", 1)
    as_a_list, writing = matrix.gold.replace(" ", ", "), f"open('{tmp_path}/written', 'w')"
    answers = matrix.gold, f"[{as_a_list}, 0]", writing, "exit()"
    assert verdicts(matrix, *(f"<answer>{each}</answer>" for each in answers)) == [True, False, False, False]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("data=reasoning_gym data.task=chainsum", ["no task chainsum", "chain_sum"]),
        ("data=reasoning_gym data.task=chain_sum +data.options.terms=2", ["Its options are: min_terms"]),
        ("data.task=chain_sum", ["would be ignored", "data=reasoning_gym"]),
        (" ".join([*SUMS, "data.size=900"]), ["only", "Lower data.size"]),
    ],
)
def test_bad_settings_are_refused(ablate, overrides, words):
    ablate(*BRIEF, *overrides.split()).assert_refused(*words)
