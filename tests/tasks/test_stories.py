import re

from ablate.tasks import stories


def test_each_story_tells_its_own_sum_and_no_sum_comes_twice():
    everything = stories.problems("test") + stories.problems("train")
    assert len({problem.id for problem in everything}) == len(everything) == 3300
    for problem in everything:
        start, *changes, _ = problem.question.split(". ")
        signs = [1 if "more" in change else -1 for change in changes]
        numbers = [int(re.search(r"\d+", sentence)[0]) for sentence in (start, *changes)]
        assert int(problem.gold) == numbers[0] + sum(s * n for s, n in zip(signs, numbers[1:], strict=True)) > 1
        assert problem.reasoning.endswith(f"= {problem.gold}")
