import pytest
import torch
from transformers import get_scheduler

from ablate import AblateError
from ablate.config.effective import effective_training
from ablate.config.keys import flatten
from ablate.config.timeline import Timeline
from ablate.training.schedule import Schedule
from tests.support import compose


def rates(steps, *overrides):
    train = compose("train.learning_rate=1", *overrides).train
    schedule = Timeline.of(flatten({"train": vars(train) | {"steps": steps}})).stages[0]
    return [rate for step in range(1, steps + 1) for rate in schedule.learning_rates_at(step)]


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


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant_with_warmup"])
@pytest.mark.parametrize("warmup", [0, 1, 4])
def test_by_update_and_from_zero_the_rates_are_those_of_transformers(schedule, warmup):
    scheduler = get_scheduler(schedule, torch.optim.SGD([torch.zeros(1)], lr=1), warmup, 12)
    as_in_trl = "train.schedule_unit=update", "train.warmup_from_zero=true", "train.updates_per_rollout=3"
    ours = rates(4, *as_in_trl, f"train.schedule={schedule.partition('_')[0]}", f"train.warmup_steps={warmup}")
    assert ours == pytest.approx([scheduler.lr_lambdas[0](update) for update in range(12)])


BY_UPDATE = {
    "train.learning_rate": 1,
    "train.schedule": "linear",
    "train.schedule_unit": "update",
    "train.warmup_steps": 3,
    "train.updates_per_rollout": 2,
}


def test_runs_share_a_step_only_if_all_its_updates_have_the_same_rates():
    short, long = (Timeline.of(BY_UPDATE | {"train.steps": steps}) for steps in (3, 5))
    assert short.stages[0].learning_rates_at(2)[0] == long.stages[0].learning_rates_at(2)[0]
    assert short.steps_shared_with(long) == 1


def test_a_stage_with_fewer_updates_does_not_warm_up_again():
    first = BY_UPDATE | {"train.steps": 2, "train.warmup_steps": 4, "train.schedule": "constant"}
    timeline = Timeline.of_stages([first, first | {"train.updates_per_rollout": 1}])
    assert timeline.stage_at(3).learning_rates_at(3) == [1]


def test_drop_last_ends_an_epoch_with_its_last_whole_step():
    whole, dropping = Schedule(range(10), 4, 0), Schedule(range(10), 4, 0, drop_last=True)
    assert dropping.problems_at(2) == whole.problems_at(2)
    assert dropping.problems_at(3)[:2] == whole.problems_at(3)[2:]
    train = compose(
        "train.drop_last=true", "train.epochs=3", "train.prompts_per_step=4", "train.warmup_share=0.2"
    ).train
    assert effective_training(train, "rollouts", 10).steps == 6
    assert effective_training(train, "rollouts", 10).warmup_steps == 2
    with pytest.raises(AblateError, match="do not fill a step"):
        effective_training(train, "rollouts", 3)
