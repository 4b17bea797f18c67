import pytest

from ablate.rollouts.rewards import Rewarder
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from tests.support import compose

PROBLEM = Problem("id", "9 + 9?", "18", "Twice 9.")


@pytest.fixture(scope="module")
def reward():
    weights = compose().reward

    def total(name, text, truncated=False):
        (reward,) = Rewarder(weights, FORMATS[name])([Reply(PROBLEM, Prompt(None, ""), text, (), truncated)], 1)
        return reward.total

    return total


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("boxed", r"\boxed{18}", 1.1),
        ("boxed", r"\boxed{17}", 0.1),
        ("boxed", "It is 18.", 1.0),
        ("boxed", r"\boxed{}", 0.0),
        ("tags", "<think>Hm.</think>\n<answer>17</answer>", 0.1),
        ("tags", "<answer>18</answer>", 1.0),
        ("tags", "<think>Hm.</think><answer> </answer>", 0.0),
        ("tags", "<think>Hm.</think><answer>18</answer><answer>17</answer>", 0.0),
    ],
)
def test_a_tenth_for_the_format_and_one_for_the_answer(reward, name, text, expected):
    assert reward(name, text) == expected


def test_a_completion_that_was_cut_off_has_not_followed_the_format(reward):
    assert reward("boxed", r"\boxed{17} and so", truncated=True) == 0


@pytest.mark.parametrize("name", FORMATS)
def test_the_solutions_that_sft_learns_earn_the_full_reward(reward, name):
    assert reward(name, FORMATS[name].write(PROBLEM.reasoning, PROBLEM.gold)) == 1.1
