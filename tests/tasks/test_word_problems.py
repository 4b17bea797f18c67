"""The real MAWPS, ASDiv and SVAMP."""

from collections import defaultdict
from difflib import SequenceMatcher

from ablate.grading import Attempt, grade_all
from ablate.tasks import catalog, word_problems
from ablate.tasks.repeats import found_among
from tests.support import compose, real


def test_training_has_each_problem_once_and_none_that_a_test_has():
    problems, config = real(word_problems.mawps), compose("data=mawps")
    questions, split = [each.question for each in problems], catalog.split(config.data)
    assert len(questions) == len(set(questions)) == 1098
    assert (len(split.train), len(split.validation)) == (900, 198)
    for name in word_problems.TESTS:
        assert not any(found_among(catalog.BENCHMARKS[name].problems(), problems))
    reworded = "if you had 37 bags of cookies", "There are 5 flowers and 3 bees", "My car gets 20 miles per gallon"
    reworded += "Tyler had 15 dogs", "Bobby has 142 books"  # ASDiv spells a number out, or asks in other words
    assert [each for each in questions if any(words in each for words in reworded)] == []


def test_by_another_measure_no_problem_is_a_near_copy_of_a_tested_or_a_validated_one():
    real(word_problems.mawps)
    split, held_out = catalog.split(compose("data=mawps").data), defaultdict(list)
    for each in (*split.validation, *(x for name in word_problems.TESTS for x in catalog.BENCHMARKS[name].problems())):
        held_out[each.gold].append(each.question.lower().split())
    pairs = [(each.question.lower().split(), other) for each in split.train for other in held_out[each.gold]]
    matchers = [SequenceMatcher(None, *pair) for pair in pairs]
    assert len(pairs) > 10_000
    assert [each.a for each in matchers if each.quick_ratio() > 0.7 and each.ratio() > 0.7] == []


def test_a_rounded_gold_is_the_fraction_that_it_stands_for():
    golds = {each.gold for each in real(word_problems.mawps)}
    assert ("2/3" in golds, [gold for gold in golds if len(gold.partition(".")[2]) > 3]) == (True, [])
    assert all(
        each.correct for each in grade_all([Attempt("2/3", r"\boxed{\frac{2}{3}}"), Attempt("43", r"\boxed{43}")])
    )


def test_a_question_is_its_body_and_then_its_question_and_the_gold_has_no_unit():
    asdiv, svamp = (real(catalog.BENCHMARKS[name].problems) for name in word_problems.TESTS)
    assert (asdiv[0].question.endswith("basket. How many apples are in the basket?"), asdiv[0].gold) == (True, "9")
    assert (svamp[2].question.endswith("Now he has $ 12. How much did each book cost?"), svamp[2].gold) == (True, "3")
    assert [each.gold for each in asdiv if "(" in each.gold] == ["-(1/3)"]
