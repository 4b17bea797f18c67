"""What every rank runs in test_distributed.py. The other ranks have to import it."""

import os
import signal
import socket
import time
from dataclasses import replace

import psutil
import pytest
import torch
import torch.distributed as dist

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.models import tiny
from ablate.models.source import resolve
from ablate.system.distributed import World
from ablate.training.data_parallel import DataParallelEngine
from ablate.training.teachers import TeacherModel, TeacherScorer
from tests.engines.turns import play
from tests.support import compose, relative_difference
from tests.training.batches import (
    REWARDS,
    gradient,
    make_groups,
    make_trainer,
    take_gradient,
    take_step,
    with_masked_turns,
)
from tests.training.test_critic import with_critic

# Three groups of four, one group of three, and a single sample, which leaves some ranks with nothing.
BATCHES = [("grpo", REWARDS), ("rgra", [[1.0, 0.0, 0.1]]), ("raft", REWARDS[:1]), ("sft", REWARDS)]
BATCHES += [(name, REWARDS) for name in ("top_entropy", "clip_cov", "scalerl", "gdpo model.finetune=full")]


def compare_with_one_rank(folder, runtime):
    """It ends with a loss that is infinite on the last rank alone."""
    world = runtime.world
    for objective, rewards in BATCHES:
        small = "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40"
        config = compose(*f"objective={objective}".split(), "train.updates_per_rollout=2", *small)
        alone, shared = make_trainer(folder, config), make_trainer(folder, config, world=world)
        groups, own_groups = (make_groups(config, rewards, trainer=each) for each in (shared, alone))
        for step in (1, 2):
            (metrics, ours), expected = gradient(shared, groups), gradient(alone, own_groups)
            print(f"{objective}: relative difference {relative_difference(ours, expected[1]):.1e}")
            assert relative_difference(ours, expected[1]) < 1e-5
            assert metrics == pytest.approx(expected[0], rel=1e-4, abs=1e-6)
            take_step(shared, groups, step, learning_rate=0.01)
            first, *others = world.all_gather(torch.cat([each.detach().flatten() for each in shared.parameters]))
            assert [each.equal(first) for each in others] == [True] * (world.size - 1)
            alone.load_state_dict({name: tensor.clone() for name, tensor in shared.state_dict().items()})

    compare_second_models(folder, world)

    asked = [Request((5, 6, index), (index, 10 + index)) for index in range(4)], Sampling(1.0, 8)
    engines = runtime.engine, NativeEngine(runtime.model, runtime.tokenizer.end_tokens, None)
    ours, expected = ([[each.tokens for each in group] for group in engine.generate(*asked)] for engine in engines)
    assert ours == expected
    check_that_episodes_stay_on_their_ranks(runtime)

    groups[-1][-1] = replace(groups[-1][-1], advantage=float("inf"))
    gradient(shared, groups)


def check_that_episodes_stay_on_their_ranks(runtime):
    """An episode's first token names its group, and so the rank on which it began."""
    world, seen = runtime.world, []
    alone, own = (NativeEngine(runtime.model, runtime.tokenizer.end_tokens, None) for _ in range(2))
    generate = own.generate

    def noting(requests, sampling):
        seen.extend(request.prompt[0] for request in requests)
        return generate(requests, sampling)

    own.generate = noting
    first = [Request((index, 6, 7), (index, 10 + index), keeps_cache=True) for index in range(4)]
    ours, expected = (
        play(engine, first, Sampling(1.0, 3), forgets=0) for engine in (DataParallelEngine(own, world), alone)
    )
    assert [completion.tokens for _, completion in ours] == [completion.tokens for _, completion in expected]
    assert seen == [
        request.prompt[0] for request, _ in ours[:8:2] + ours[8:] if request.prompt[0] % world.size == world.rank
    ]


def compare_second_models(folder, world):
    """A critic and a teacher give the advantages, and the critic the gradient, of one process."""
    config = compose("objective=ppo", "objective.teacher_coef=0.5", "teacher.path=some", "model.lora.rank=4")
    found = []
    for own_world in (world, World()):
        policy, critic = with_critic(folder, config, own_world)
        teacher = TeacherScorer(TeacherModel(resolve(str(folder), None), policy), policy, None, config)
        method = replace(policy.method, scorers=[*policy.method.scorers, teacher])
        groups = method.samples(with_masked_turns(make_groups(compose())), step=1)
        advantages = torch.tensor([value for group in groups for sample in group for value in sample.token_advantages])
        with critic.updating(groups, config, step=1):
            found.append((advantages, take_gradient(critic.trainer.parameters)))
    for ours, expected in zip(*found, strict=True):
        assert relative_difference(ours, expected) < 1e-5


def die_within_the_all_reduce(runtime):
    """Its sockets close first, as those of any dying process do, but for long enough that rank 0 always notices."""

    def die(*_, **__):
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_ESTABLISHED:
                socket.fromfd(connection.fd, connection.family, connection.type).shutdown(socket.SHUT_RDWR)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)

    if not runtime.world.is_main:
        dist.all_reduce = die
    runtime.world.all_reduce(torch.ones(1000))


def save_the_tiny_model_on_rank_1(cache, runtime):
    if not runtime.world.is_main:
        os.environ["ABLATE_CACHE"], tiny.STEPS = str(cache), 1
        tiny.folder(weights=True)
