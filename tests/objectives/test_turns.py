"""Credit by turn against a case worked out by hand, and masked positions against every objective."""

import statistics
from dataclasses import replace

import pytest
import torch

from ablate.objectives.objective import Objective
from ablate.objectives.parts import ObjectiveConfig
from ablate.system import paths
from ablate.system.distributed import World
from ablate.training.method import Method
from ablate.training.scorers import TEACHER_LOGPROBS, VALUES
from tests.environments.scripted import environment, play
from tests.support import compose, slow
from tests.training.batches import backward, logprobs_of, make_trainer, take_gradient, updates_of

# A step costs a quarter, and a win earns 1. The game's text names the last move.
GAMES = [["step", "win"], ["step", "step", "win"], ["foul", "late"], ["crash"]]
GIGPO = {"turn_credit": "same_observation", "turn_discount": 0.5, "kl_coef": 0.0}


def method_for(**parts):
    return Method(Objective(ObjectiveConfig(**parts)), compose(), (), World())


def samples_of(format=0.0, **parts):
    (group,) = method_for(**parts).samples(play(environment("Obedient"), GAMES, format=format), step=1)
    return group


def by_turn(sample):
    """Return the advantage of each turn's first token."""
    before = (False, *sample.loss_mask)
    places = zip(sample.token_advantages, sample.loss_mask, before, strict=False)
    return [value for value, is_sampled, follows_sampled in places if is_sampled and not follows_sampled]


def z_scores(*values):
    return [(value - statistics.mean(values)) / (statistics.stdev(values) + 1e-4) for value in values]


def test_gigpo_adds_the_z_score_among_turns_that_began_alike():
    short, long, foul = z_scores(0.75, 0.5, 0.0)
    at_the_start = z_scores(-0.25 + 0.5, -0.25 + 0.5 * (-0.25 + 0.5), 0.0)
    after_a_step = z_scores(1.0, -0.25 + 0.5, 1.0)
    samples = samples_of(**GIGPO, turn_weight=2.0)
    assert by_turn(samples[0]) == pytest.approx([short + 2 * at_the_start[0], short + 2 * after_a_step[0]])
    assert by_turn(samples[1]) == pytest.approx([long + 2 * value for value in (at_the_start[1], *after_a_step[1:])])
    assert by_turn(samples[2]) == pytest.approx([foul + 2 * at_the_start[2], foul])  # its second turn has no peer
    assert by_turn(samples[3]) == [0]


def test_each_turn_can_start_from_its_return_and_the_other_rewards_come_last():
    samples = samples_of(format=0.5, turn_credit="return", turn_discount=0.5, baseline="none", scale="none")
    assert [by_turn(sample) for sample in samples] == [[0.5, 1.5], [0.0, 0.5, 1.5], [0, 0], [0]]


def test_on_single_turns_gigpo_is_twice_grpo():
    groups = play(environment("Obedient"), [["win"], ["late"], ["lucky"]])
    groups = [[replace(episode, conversation=None, loss_mask=None) for episode in groups[0]]]
    (ours,), (usual,) = method_for(**GIGPO).samples(groups, step=1), method_for().samples(groups, step=1)
    assert [sample.advantage for sample in ours] == pytest.approx([2 * sample.advantage for sample in usual])


def test_a_users_function_can_tell_the_turns_apart():
    seen = []

    def advantage(rollout):
        seen.append(rollout)
        return rollout.rewards[..., None]

    method = replace(method_for(), objective=Objective(ObjectiveConfig(kl_coef=0.0), advantage_function=advantage))
    method.samples(play(environment("Obedient"), GAMES[:3]), step=1)
    (rollout,) = seen
    assert rollout.turns[0, 0, :21].tolist() == [0] * 5 + [-1] * 11 + [1] * 4 + [-1]
    assert rollout.turn_rewards[0].tolist() == [[-0.25, 1, 0], [-0.25, -0.25, 1], [0, 0, 0]]
    assert rollout.turn_observations[0].tolist() == [[0, 1, -1], [0, 1, 1], [0, 2, -1]]


def test_an_episode_with_a_void_turn_can_be_masked_and_still_counts_in_the_baseline():
    usual, masked = (method_for(mask_void=is_masked, kl_coef=0.0) for is_masked in (False, True))
    groups = play(environment("Obedient"), GAMES[:3])
    (whole,), (part,) = (method.updates(method.samples(groups, 1), 1) for method in (usual, masked))
    assert part.samples == whole.samples[:2]
    assert part.denominators.sequences == 3
    assert part.denominators.tokens == whole.denominators.tokens - groups[0][2].length


QUICK = ("gspo", "reinforce_pp", "gigpo")
IMPORTANCE = "grpo objective.entropy_coef=0.1 objective.importance_cap=2 objective.importance_level=sequence"
PRESETS = sorted(file.stem for file in (paths.CONF / "objective").glob("*.yaml") if file.stem != "base")


@pytest.mark.parametrize("recipe", [IMPORTANCE, *(name if name in QUICK else slow(name) for name in PRESETS)])
def test_nothing_at_a_masked_position_changes_the_gradient(random_models, recipe, monkeypatch):
    """Every model, the sampler and the advantages give nonsense between the turns."""
    teacher = ["teacher.path=stand_in"] if recipe == "distill" else []
    config = compose(*f"objective={recipe}".split(), *teacher, "model.lora.rank=4", "train.updates_per_rollout=2")
    trainer = make_trainer(random_models["llama"], config)
    (played,) = play(environment("Obedient"), [["step", "win"], ["a", "b", "win"], ["foul", "late"], ["win"]])
    sampled = [episode.masked(row) for episode, row in zip(played, logprobs_of(trainer, played), strict=True)]
    passes, scorers = trainer._passes, trainer.method.scorers

    def gradient(nonsense):
        def spoilt(episode, values):
            return tuple(value if own else nonsense for value, own in zip(values, episode.loss_mask, strict=True))

        def spoilt_passes(*arguments, **keywords):
            for micro, scores in passes(*arguments, **keywords):
                noise = torch.zeros_like(scores.logprobs)
                for row, episode in zip(noise, micro.samples, strict=True):
                    row[: len(episode.completion)] = torch.tensor(spoilt(episode, [0.0] * len(episode.completion)))
                entropy = None if scores.entropy is None else scores.entropy - noise
                yield micro, replace(scores, logprobs=scores.logprobs * (1 - noise) + noise, entropy=entropy)

        def teacher_and_critic(episodes, wanted):
            rows = [spoilt(own, [-token / 100 for token in own.completion]) for own in episodes]
            return dict.fromkeys(wanted & {TEACHER_LOGPROBS, VALUES}, rows)

        monkeypatch.setattr(trainer, "_passes", spoilt_passes)
        trainer.method = replace(trainer.method, scorers=[*scorers, teacher_and_critic])
        episodes = [replace(own, sampler_logprobs=spoilt(own, row)) for own, row in zip(played, sampled, strict=True)]
        (samples,) = trainer.method.samples([episodes], step=1)
        for index, sample in enumerate(samples):
            advantages = sample.token_advantages or [sample.advantage] * len(sample.completion)
            samples[index] = replace(sample, token_advantages=spoilt(sample, advantages))
        backward(trainer, updates_of(trainer, [samples])[0])
        return take_gradient(trainer.parameters)

    expected = gradient(0.0)
    assert expected.norm() > 0
    torch.testing.assert_close(gradient(-7.0), expected, rtol=1e-5, atol=1e-7)
