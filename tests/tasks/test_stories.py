import re

from ablate.tasks import stories
from ablate.tasks.prompts import prompt_for
from tests.support import compose


def test_each_story_tells_its_own_sum_and_no_sum_comes_twice():
    everything = stories.problems("test") + stories.problems("train")
    assert len({problem.id for problem in everything}) == len(everything) == 2000
    for problem in everything:
        start, change = map(int, re.findall(r"\d+", problem.question))
        assert int(problem.gold) == (start + change if "more" in problem.question else start - change) > 1
        assert problem.reasoning.endswith(f"= {problem.gold}")


def test_the_brief_prompt_shows_its_example_as_a_turn_of_the_chat():
    problem = stories.problems("train")[0]
    messages = prompt_for(problem, compose("prompt=brief").prompt).messages()
    assert [each["role"] for each in messages] == ["system", "user", "assistant", "user"]
    assert (messages[2]["content"][-11:], messages[3]["content"]) == ("\n\\boxed{30}", problem.question)
