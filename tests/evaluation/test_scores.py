from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate.evaluation.scores import pass_at, scores
from ablate.grading import Grade


def answer(id, verdict, finish_reason="stop", **rest):
    return {"id": id, "finish_reason": finish_reason, **verdict.fields(), **rest}


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_is_the_share_of_all_sets_of_k_samples_with_a_right_one(verdicts, data):
    k = data.draw(st.integers(1, len(verdicts)))
    assert pass_at(k, len(verdicts), sum(verdicts)) == pytest.approx(fmean(map(any, combinations(verdicts, k))))


def test_time_outs_and_errors_are_counted_apart_from_wrong_and_missing_answers():
    figures = scores(
        [
            answer("a", Grade(True, "1", "box")),
            answer("a", Grade(False, "2", "box")),
            answer("b", Grade(False, failure="timeout")),
            answer("b", Grade(False, failure="error")),
            answer("c", Grade(False), "length"),
            answer("c", Grade(False)),
        ]
    )
    counts = ["n", "problems", "correct", "timeouts", "errors", "unanswered", "truncated"]
    assert [figures[name] for name in counts] == [6, 3, 1, 1, 1, 2, 1]
    assert figures["pass_at"] == pytest.approx({"1": 1 / 6, "2": 1 / 3})


def test_a_pooled_benchmark_also_gives_the_mean_over_its_files():
    figures = scores([answer(str(index), Grade(index == 0), subset="ab"[index > 0]) for index in range(4)])
    assert (figures["accuracy"], figures["mean_over_subsets"]) == (0.25, 0.5)
