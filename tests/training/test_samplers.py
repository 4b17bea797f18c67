from types import SimpleNamespace

import torch

from ablate.store.health import health
from ablate.tasks.problems import Problem
from ablate.training.samplers import Retirements, SkipSolved
from ablate.training.schedule import Schedule
from tests.support import compose

PROBLEMS = [Problem(str(number), "question", "gold") for number in range(12)]
SCHEDULE = Schedule(PROBLEMS, prompts_per_step=4, seed=0)


def take_step(sampler, step, is_solved):
    """Of ten samples, a solved problem has nine right and any other eight."""
    config = compose("data.sampler=skip_solved")
    ids = [problem.id for problem in sampler.draw(config, step)]
    correct = torch.arange(10) < torch.tensor([[9 if is_solved(id) else 8] for id in ids])
    rollout = SimpleNamespace(problem_ids=ids, correct=correct, scored=torch.ones_like(correct))
    return ids, sampler.observe(config, rollout)


def is_even(problem_id):
    return int(problem_id) % 2 == 0


def test_in_order_each_epoch_is_the_sources():
    schedule = Schedule(range(5), 2, seed=0, shuffles=False)
    assert [schedule.problems_at(step) for step in range(1, 5)] == [[0, 1], [2, 3], [4, 0], [1, 2]]


def test_the_schedule_goes_on_without_the_solved_problems_also_in_refills():
    sampler = SkipSolved(SCHEDULE, Retirements())
    steps = [take_step(sampler, step, is_even) for step in range(1, 7)]
    shuffled = [SCHEDULE.problem_at(position).id for position in range(36)]
    expected = shuffled[:12] + [id for id in shuffled[12:] if not is_even(id)]
    assert [id for ids, _ in steps for id in ids] == expected
    assert steps[2][1] == {"retired_share": 0.5, "skipped_problems": 0}
    assert not any(is_even(problem.id) for problem in sampler.draw(compose(), step=7, first_group=4))


def test_all_come_back_once_too_few_are_left():
    sampler = SkipSolved(SCHEDULE, Retirements())
    shares = [take_step(sampler, step, lambda id: True)[1]["retired_share"] for step in range(1, 5)]
    assert shares == [1 / 3, 2 / 3, 1, 1 / 3]


def test_a_snapshot_gives_the_same_later_steps():
    unbroken, resumed = SkipSolved(SCHEDULE, Retirements()), SkipSolved(SCHEDULE, Retirements())
    for step in range(1, 5):
        take_step(unbroken, step, is_even)
    resumed.restore(unbroken.snapshot())
    assert take_step(resumed, 5, is_even) == take_step(unbroken, 5, is_even)


def test_harder_problems_are_no_collapse_but_a_broken_policy_still_is():
    def collapse(sampler, skipped=0, kl=0.0):
        easy = {"accuracy": 0.9, "reward": 0.9, "kl": 0.0}
        hard = {"accuracy": 0.1, "reward": 0.1, "kl": kl, "skipped_problems": skipped}
        identity = {"train.steps": 20, "train.prompts_per_step": 16, "data.sampler": sampler}
        return health([easy] * 10 + [hard] * 10, identity, [], diverged=False).collapse

    assert collapse("skip_solved")
    assert not collapse("skip_solved", skipped=9)
    assert not collapse("in_order")
    assert collapse("in_order", kl=2.0)
