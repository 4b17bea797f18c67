"""Users' objects with a state, their samplers, and rewards for each token."""

from collections import Counter, deque
from dataclasses import replace

import numpy as np
import pytest
import torch

from ablate.objectives.objective import Objective
from ablate.plugins import states
from ablate.plugins.code import load_code
from ablate.plugins.objective import build_objective
from ablate.plugins.objects import UserObject
from ablate.plugins.probe import probe, probe_sampler
from ablate.plugins.rewards import load_function
from ablate.plugins.sampler import UserSampler
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.rewards import Rewarder
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.training.method import Method
from tests.support import compose
from tests.training.batches import make_groups

SOURCE = """
import random

class Counting:
    def __init__(self, scale=1):
        self.scale, self.calls = scale, 0
    def __call__(self, rollout):
        self.calls += 1
        assert len(rollout.problem_ids) == len(rollout.rewards)
        return self.scale * self.calls + 0.0 * rollout.completion_ids
    def state_dict(self):
        return {"calls": self.calls}
    def load_state_dict(self, state):
        self.calls = state["calls"]

counting = Counting()

class Forgetful(Counting):
    def load_state_dict(self, state):
        pass

class Unsafe(Counting):
    def state_dict(self):
        return {"calls": self.calls, "generator": random.Random()}

class Unseeded:
    def __init__(self, problems):
        self.ids = [problem.id for problem in problems]
    def next(self, count):
        return random.choices(self.ids, k=count)

class Positions:
    def next(self, count):
        return range(count)

class Watching:
    def observe(self, rollout):
        self.seen = rollout.problem_ids, rollout.rewards.tolist()
    def state_dict(self):
        return self.seen
    def load_state_dict(self, state):
        self.seen = state

def by_token(completion_ids):
    return [[token / 10 for token in ids] for ids in completion_ids]

def as_given(rollout):
    return rollout.token_rewards.clone()

def too_short(completion_ids):
    return [ids[1:] for ids in completion_ids]
"""
KEY = "advantage_function"
PROBLEMS = [Problem(str(number), "question", "gold") for number in range(50)]


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SOURCE)


def objective_of(name, part=None, **options):
    part = part or UserObject(load_code(f"own.py:{name}", KEY))
    config = replace(compose().objective, advantage_function=name, options=options, kl_coef=0.0)
    return build_objective(config, {KEY: part.code}, {KEY: part}), part


def advantages(objective, groups, step):
    samples = Method(objective, compose(), (), World()).samples(groups, step)
    return {sample.advantage for group in samples for sample in group if sample.is_scored}


def unscored(sample):
    return replace(sample, reward=replace(sample.reward, is_scored=False))


def test_a_state_comes_back_with_its_types_and_gives_the_same_bytes_again():
    plain = {1: (0.1, None, True), ("a", 2): [{"b"}, deque([1], maxlen=3)], "list": Counter("aab"), "inf": -np.inf}
    state = {"plain": plain, "tensor": torch.arange(3).bfloat16(), "array": np.eye(2), "scalar": np.float32(0.1)}
    back = states.decoded(states.encoded(state))
    assert repr(back) == repr(state)
    assert states.encoded(back) == states.encoded(state)


@pytest.mark.parametrize("name", ["Counting", "counting"])
def test_a_step_counts_once_although_unscored_samples_take_several_calls(name):
    (objective, part), groups = objective_of(name), make_groups(compose())
    groups[0][0] = unscored(groups[0][0])
    assert [advantages(objective, groups, step) for step in (1, 2)] == [{1}, {2}]
    assert states.decoded(part.snapshot()) == {"calls": 2}
    assert advantages(objective_of(name)[0], groups, step=1) == {1}


def test_another_option_of_the_constructor_keeps_the_state():
    (objective, part), groups = objective_of("Counting", scale=1), make_groups(compose())
    advantages(objective, groups, step=1)
    assert advantages(objective_of("Counting", part, scale=10)[0], groups, step=2) == {20}


@pytest.mark.parametrize(("name", "words"), [("Forgetful", "not the same twice"), ("Unsafe", "holds a Random")])
def test_an_object_that_could_not_be_resumed_is_refused(name, words):
    objective, part = objective_of(name)
    with pytest.raises(AblateError, match=words):
        probe(objective, name, ["correct"], group_size=4, token_limit=8, objects=[part])


@pytest.mark.parametrize(
    ("name", "words"),
    [("Unseeded", "does not draw the same problems"), ("Positions", "ids of 24"), ("Counting", "no method next")],
)
def test_a_sampler_that_breaks_its_contract_is_refused(name, words):
    sampler = UserSampler(load_code(f"own.py:{name}", "data.sampler"), PROBLEMS)
    with pytest.raises(AblateError, match=words):
        probe_sampler(sampler, compose(), ["correct"])


def test_a_sampler_is_shown_no_unscored_sample():
    config, sampler = compose(), UserSampler(load_code("own.py:Watching", "data.sampler"), PROBLEMS)
    groups = make_groups(config, rewards=[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    groups = [[replace(sample, problem=PROBLEMS[sample.group]) for sample in group] for group in groups]
    groups[0][0], groups[1] = unscored(groups[0][0]), list(map(unscored, groups[1]))
    sampler.observe(config, Method(Objective(config.objective), config, (), World()).rollout(groups, step=1))
    assert states.decoded(sampler.snapshot()) == (("0", "2"), [[2, 2], [5, 6]])


def test_a_reward_for_each_token_gives_each_what_is_still_to_come():
    config, function = compose("objective=dr_grpo"), load_function("own.py:by_token", "reward.functions", False)
    replies = [Reply(PROBLEMS[0], Prompt(None, ""), "", tokens) for tokens in ((1, 2, 3), (10, 20))]
    rewards = Rewarder(config.reward, FORMATS["boxed"], ((function, 2.0),))(replies, TrainerState())
    assert [reward.total for reward in rewards] == pytest.approx([1.2, 6])
    (group,) = make_groups(config, rewards=[[0.0, 0.0]])
    group = [
        replace(sample, completion=reply.tokens, reward=reward)
        for sample, reply, reward in zip(group, replies, rewards, strict=True)
    ]
    ((first, second),) = Method(Objective(config.objective), config, (), World()).samples([group], step=1)
    assert first.token_advantages == pytest.approx([1.2 - 3.6, 1.0 - 3.6, 0.6 - 3.6])
    assert second.token_advantages == pytest.approx([6 - 3.6, 4 - 3.6])


def test_an_advantage_may_read_the_token_rewards_in_its_trial_and_in_a_step_that_has_none():
    config = replace(compose().objective, advantage_function="as_given", kl_coef=0.0)
    objective = build_objective(config, {KEY: load_code("own.py:as_given", KEY)})
    probe(objective, "as_given", ["correct"], group_size=4, token_limit=8)
    assert advantages(objective, make_groups(compose()), step=1) == {0}


@pytest.mark.parametrize(("name", "key"), [("too_short", "reward.functions"), ("by_token", "reward.verifier")])
def test_a_row_of_another_length_and_a_verifiers_row_are_refused(name, key):
    with pytest.raises(AblateError, match="Return a list with a finite number"):
        load_function(f"own.py:{name}", key, False)([Reply(PROBLEMS[0], Prompt(None, ""), "", (1, 2, 3))])
