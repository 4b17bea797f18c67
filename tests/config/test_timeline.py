"""The stages of a run, their schedules, and the steps that two runs share."""

import math
import random

import pytest

from ablate.config.timeline import Timeline
from ablate.system.errors import AblateError

PLAIN = {"train.learning_rate": 1.0, "train.schedule": "constant", "train.warmup_steps": 0, "objective.kl_coef": 0.4}
LINEAR = PLAIN | {"train.schedule": "linear"}
ANNEALED = PLAIN | {"anneal.objective.kl_coef.to": 0.0}


def timeline(*stages):
    return Timeline.of_stages([settings | {"train.steps": steps} for settings, steps in stages])


def rates(run):
    return [rate for step in range(1, run.steps + 1) for rate in run.stage_at(step).learning_rates_at(step)]


def coefficients(run):
    stages = [(step, run.stage_at(step)) for step in range(1, run.steps + 1)]
    return [(stage.settings | stage.annealed_at(step))["objective.kl_coef"] for step, stage in stages]


def test_a_cosine_schedule_follows_the_warm_up_and_never_reaches_0():
    run = timeline((PLAIN | {"train.schedule": "cosine", "train.warmup_steps": 2}, 5))
    assert rates(run) == pytest.approx([0.5, *((1 + math.cos(math.pi * done / 4)) / 2 for done in range(4))])


def test_a_schedule_carries_on_through_a_stage_that_leaves_it_alone():
    run = timeline((LINEAR, 2), (LINEAR | {"objective.kl_coef": 0.1}, 2))
    assert rates(run) == rates(timeline((LINEAR, 4))) == [1, 0.75, 0.5, 0.25]


def test_a_restart_or_another_optimiser_begins_the_warm_up_and_the_decay_again():
    warm = LINEAR | {"train.warmup_steps": 2}
    for change in ({"restart": ["optimizer"]}, {"train.optimizer": "sgd"}):
        assert rates(timeline((warm, 3), (warm | change, 3))) == [0.5, 1, 0.5] * 2


def test_another_schedule_runs_from_its_own_stage_without_a_new_warm_up():
    warm = {"train.warmup_steps": 2}
    assert rates(timeline((PLAIN | warm, 3), (LINEAR | warm, 4))) == [0.5, 1, 1, 1, 0.75, 0.5, 0.25]


def test_annealing_reaches_its_end_at_the_last_step_or_holds_it_from_an_earlier_one():
    assert coefficients(timeline((ANNEALED, 5))) == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])
    assert coefficients(timeline((ANNEALED | {"anneal.objective.kl_coef.steps": 3}, 5))) == [0.4, 0.2, 0, 0, 0]
    cosine = ANNEALED | {"anneal.objective.kl_coef.schedule": "cosine"}
    assert coefficients(timeline((cosine, 4))) == pytest.approx([0.4, 0.3, 0.1, 0])


def test_annealing_ignores_a_restart_and_begins_again_from_another_first_value():
    assert coefficients(timeline((ANNEALED, 1), (ANNEALED | {"restart": ["optimizer"]}, 2))) == [0.4, 0.2, 0]
    assert coefficients(timeline((ANNEALED, 2), (ANNEALED | {"objective.kl_coef": 1.0}, 3))) == [0.4, 0, 1, 0.5, 0]


def test_a_stage_that_changes_nothing_leaves_the_identity_of_the_unbroken_run():
    planned = LINEAR | {"train.schedule_steps": 5}
    assert timeline((planned, 2), (LINEAR, 3)).identity() == LINEAR | {"train.steps": 5}


def test_a_schedule_that_ends_before_its_stage_is_refused():
    with pytest.raises(AblateError, match="ends the schedule at step 3, and training goes on to step 4"):
        timeline((LINEAR | {"train.schedule_steps": 3}, 4))


def test_an_option_that_is_null_is_not_one_that_is_left_out():
    capped, null = PLAIN | {"objective.options.cap": 2}, PLAIN | {"objective.options.cap": None}
    assert timeline((null, 2)).steps_shared_with(timeline((PLAIN, 2))) == 0
    for first in (PLAIN, capped):
        to_null, to_default = (Timeline.of(timeline((first, 2), (later, 2)).identity()) for later in (null, PLAIN))
        assert to_null.steps_shared_with(to_default) == 2


def test_the_length_of_a_run_matters_only_in_stages_with_a_reward_that_could_read_it():
    rewarded = PLAIN | {"reward.functions": ["mine"]}
    assert timeline((PLAIN, 2), (rewarded, 2)).steps_shared_with(timeline((PLAIN, 4)), reads_length=True) == 2
    assert timeline((rewarded, 2)).steps_shared_with(timeline((rewarded, 4)), reads_length=True) == 0


def test_a_decay_by_update_cannot_go_on_with_other_updates_in_a_step():
    by_update = LINEAR | {"train.schedule_unit": "update"}
    with pytest.raises(AblateError, match="the rate would jump"):
        timeline((by_update, 2), (by_update | {"train.minibatches": 2}, 2))
    assert timeline((by_update, 2), (by_update | {"train.minibatches": 2, "restart": ["optimizer"]}, 2)).steps == 4


def random_timeline(rng):
    options = {
        "train.schedule": ["constant", "linear", "cosine"],
        "train.learning_rate": [1.0, 0.5],
        "train.schedule_steps": [None, 20],
        "anneal.objective.kl_coef.to": [None, 0.0],
        "objective.entropy_coef": [None, 0.1],
        "restart": [["optimizer"], ["reference"]],
    }
    settings, stages = PLAIN | {"train.warmup_steps": 2}, []
    for _ in range(rng.randint(1, 3)):
        settings = {key: value for key, value in settings.items() if key != "restart"}
        key = rng.choice(list(options)[: None if stages else -1])
        settings = {
            key: value for key, value in (settings | {key: rng.choice(options[key])}).items() if value is not None
        }
        stages.append((settings, rng.randint(1, 4)))
    return timeline(*stages)


def what_each_step_gets(run):
    stages = [(step, run.stage_at(step)) for step in range(1, run.steps + 1)]
    return [
        (own.settings, own.restart_at(step), own.learning_rates_at(step), own.annealed_at(step)) for step, own in stages
    ]


def test_an_identity_holds_the_whole_timeline_and_shared_steps_are_just_the_equal_ones():
    rng, seen = random.Random(0), set()
    for _ in range(1500):
        first, second = random_timeline(rng), random_timeline(rng)
        assert Timeline.of(first.identity()) == first
        equal = [ours == theirs for ours, theirs in zip(*map(what_each_step_gets, (first, second)), strict=False)]
        shared = [*equal, False].index(False)
        assert first.steps_shared_with(second) == second.steps_shared_with(first) == shared
        seen.add(shared)
    assert seen >= set(range(6))
