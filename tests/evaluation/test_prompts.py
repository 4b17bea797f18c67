import pytest

from ablate.cell.planning import make_plan
from ablate.system.errors import AblateError
from ablate.tasks import gsm8k
from ablate.tasks.problems import Message, Problem
from ablate.tasks.prompts import prompt_for
from tests.support import compose, real


def evaluations(*overrides):
    plan = real(lambda: make_plan(compose("objective=base", *overrides)))
    return {evaluation.benchmark: evaluation for evaluation in plan.evaluations}


def test_the_default_is_the_papers_nine_zero_shot_and_greedy():
    nine = evaluations()
    assert " ".join(nine) == "gsm8k math gaokao2023en olympiadbench amc23 cmath cn_middle_school mmlu_stem gaokao2024"
    assert {(each.temperature, each.max_new_tokens, each.prompts[0].earlier) for each in nine.values()} == {
        (0, 2048, ())
    }
    assert nine["math"].prompts[0].user == nine["math"].problems[0].question
    assert nine["mmlu_stem"].prompts[0].user.endswith("Give the letter of the right option as the final answer.")
    assert "中文" in nine["cmath"].prompts[0].user
    assert "字母" in nine["gaokao2024"].prompts[0].user


def test_a_limit_is_a_fair_sample_that_no_cell_changes():
    one, other = (evaluations("eval=math", "eval.limit=100", seed)["math"] for seed in ("seed=0", "seed=1"))
    assert one.problems == other.problems
    assert {int(problem.id) // 1000 for problem in one.problems} == set(range(5))


def test_few_shot_examples_suit_the_problem_and_come_from_training():
    nine = evaluations("model=smol135", "eval.shots=2", "eval.choice_shots=5", "eval.limit=20")
    turns = {name: nine[name].prompts[0].earlier for name in ("gsm8k", "cmath", "mmlu_stem")}
    assert [[turn.role for turn in each] for each in turns.values()] == [["user", "assistant"] * n for n in (2, 2, 5)]
    assert turns["gsm8k"][0].content in {problem.question for problem in gsm8k.problems("train")}
    assert "中文" in turns["cmath"][0].content
    assert turns["mmlu_stem"][1].content.endswith("\\boxed{C}")


def test_more_shots_than_examples_are_refused():
    evaluations("eval=amc23")
    with pytest.raises(AblateError, match=r"eval\.shots=6, but there are 5"):
        make_plan(compose("objective=base", "eval=amc23", "eval.shots=6"))


def test_a_chat_keeps_its_turns_and_its_own_system_message():
    turns = [("system", "Be brief."), ("user", "x is 2."), ("assistant", "Noted."), ("user", "x + 1?")]
    problem = Problem("0", "x + 1?", "3", chat=tuple(Message(*turn) for turn in turns))
    assert [tuple(message.values()) for message in prompt_for(problem, compose().prompt).messages()] == turns
