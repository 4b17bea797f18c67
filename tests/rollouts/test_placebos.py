from statistics import fmean

import pytest

from ablate.plugins.trainer_state import TrainerState, trainer_state
from ablate.rollouts.rewards import Rewarder
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from tests.support import compose

TEXTS = [r"\boxed{4}", r"\boxed{0.5}", "The answer is 1/2.", "I do not know.", *(["No idea."] * 4)]


def rewards(control, texts=TEXTS, gold="4", verifier=None):
    problem = Problem("id", "question", gold)
    replies = [Reply(problem, Prompt(None, "question"), text, seed=seed) for seed, text in enumerate(texts)]
    rewarder = Rewarder(compose(f"reward.control={control}").reward, FORMATS["boxed"], verifier=verifier)
    return rewarder(replies, TrainerState(), group_size=4)


@pytest.mark.parametrize(
    ("control", "expected"), [("none", [0]), ("format", [0, 1]), ("flipped", [1, 2]), ("majority", [1, 2])]
)
def test_each_placebo_has_its_notion_of_correct(control, expected):
    found = rewards(control)
    assert [index for index, each in enumerate(found) if each.correct] == expected
    assert [each.parts["correct"] for each in found] == [each.correct for each in found]
    assert [each.truly_correct for each in found] == [True] + [False] * 7


@pytest.mark.parametrize("control", ["random", "format", "majority"])
def test_it_does_not_depend_on_the_gold(control):
    assert [each.total for each in rewards(control)] == [each.total for each in rewards(control, gold="0.5")]


def test_the_coin_is_fair():
    assert fmean(each.correct for each in rewards("random", ["4"] * 2000)) == pytest.approx(0.5, abs=0.03)


def test_under_a_verifier_the_answer_is_what_is_marked_or_else_the_whole_reply():
    texts, verifier = [r"So \boxed{a}", "b", "a", ""], lambda replies, *_: [each.text == "b" for each in replies]
    assert [each.correct for each in rewards("majority", texts, verifier=verifier)] == [True, False, True, False]
    assert [each.correct for each in rewards("flipped", texts, verifier=verifier)] == [True, False, True, False]


def test_a_users_reward_is_not_told_the_true_accuracy():
    state = trainer_state(compose("reward.control=random"), 10, 2, [{"tokens": 1, "accuracy": 0.5}])
    assert state.log_history == [{"tokens": 1}]
