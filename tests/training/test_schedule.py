import pytest

from ablate.config.keys import flatten
from ablate.config.timeline import Timeline
from ablate.training.schedule import Schedule
from tests.support import compose


def rates(steps, *overrides):
    train = compose("train.learning_rate=1", *overrides).train
    schedule = Timeline.of(flatten({"train": vars(train) | {"steps": steps}})).stages[0]
    return [schedule.learning_rate_at(step) for step in range(1, steps + 1)]


def test_the_first_step_already_learns_and_a_run_may_be_shorter_than_its_warm_up():
    assert rates(7) == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1, 1])
    assert rates(2) == rates(2, "objective=sft") == pytest.approx([0.2, 0.4])
    assert rates(2, "train.warmup_steps=0") == [1, 1]


def test_sft_decays_linearly():
    assert rates(8, "objective=sft") == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 0.75, 0.5, 0.25])


def test_each_epoch_sees_every_problem_once_in_an_order_of_its_own():
    def stream(seed):
        return [problem for step in range(1, 6) for problem in Schedule(range(10), 4, seed).problems_at(step)]

    first, second = stream(0)[:10], stream(0)[10:]
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert stream(0) != stream(1)
