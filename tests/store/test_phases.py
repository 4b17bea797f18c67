"""A run with stages is judged phase by phase, and one that collapses has held the checkpoint from before."""

from ablate.store.health import NO_GRADIENT, health
from ablate.store.rescue import checkpoints_to_hold, last_sound_step

RUN = {"train.steps": 24, "train.prompts_per_step": 16, "data.content": "easy", "then.0.after_step": 12}


def rows(*accuracies):
    return [{"accuracy": value, "reward": value, "grad_norm": 1.0, "tokens": 1} for value in accuracies]


def test_harder_problems_are_no_collapse_but_the_same_fall_on_the_same_problems_is():
    steps = rows(*[0.9] * 12, *[0.2] * 12)
    assert health(steps, RUN | {"then.0.data.content": "hard"}, [], False).collapse is None
    assert health(steps, RUN | {"then.0.train.learning_rate": 1.0}, [], False).collapse.onset == 13


def test_a_collapse_is_dated_within_the_run_and_counts_until_a_later_phase_recovers():
    harder = RUN | {"then.0.data.content": "hard"}
    assert health(rows(*[0.9] * 12, *[0.6] * 6, *[0.0] * 6), harder, [], False).collapse.onset == 19
    assert health(rows(*[0.9] * 6, *[0.0] * 18), harder, [], False).collapse.onset == 7
    assert health(rows(*[0.9] * 6, *[0.0] * 6, *[0.7] * 12), harder, [], False).collapse is None


def test_a_fall_under_a_rising_temperature_is_a_collapse_only_if_the_policy_has_broken():
    falling = rows(*[0.9] * 12, *(0.9 - 0.07 * step for step in range(1, 13)))
    steps = [row | {"entropy": 4 * (1 - row["accuracy"])} for row in falling]
    heating, cooling = (
        RUN | {"train.temperature": 1.0, "then.0.anneal.train.temperature.to": end} for end in (2.0, 0.5)
    )
    assert health(steps, heating, [], False).collapse is None
    assert health(steps, cooling, [], False).collapse
    broken = [row | {"kl": 0.0 if step < 20 else 3.0} for step, row in enumerate(steps)]
    assert health(broken, heating, [], False).collapse


def test_sft_does_not_hide_that_the_next_stage_has_no_gradient():
    steps = [{"loss": 1.0, "grad_norm": 1.0}] * 12 + [row | {"grad_norm": 0.0} for row in rows(*[0.0] * 12)]
    assert health(steps, RUN | {"then.0.objective.source": "rollouts"}, [], False).faults == (NO_GRADIENT,)


def held_at_the_end(steps, identity, every):
    held = []
    for step in range(every, len(steps) + 1, every):
        held = sorted({*held[-1:], step, *checkpoints_to_hold(steps[:step], identity, [*held, step])})
        assert len(held) <= 5
    return held


def test_the_last_checkpoint_before_a_collapse_is_still_there_when_the_collapse_shows():
    sudden, slow = rows(*[0.8] * 31, *[0.0] * 29), rows(*[0.8] * 20, *(0.8 - 0.02 * step for step in range(40)))
    for steps in (sudden, slow):
        identity = {"train.steps": 60, "train.prompts_per_step": 16}
        onset = health(steps, identity, [], False).collapse.onset
        assert last_sound_step(onset, held_at_the_end(steps, identity, 5)) == last_sound_step(onset, range(0, 60, 5))
