"""What every rank runs in test_sharding.py. The other ranks have to import it."""

import pytest
import torch

from ablate.models.source import resolve
from ablate.objectives.objective import Objective
from ablate.training.sharded_trainer import ShardedTrainer
from tests.support import compose, open_model, relative_difference
from tests.training.batches import (
    REWARDS,
    backward,
    gradient,
    make_groups,
    make_trainer,
    take_step,
    updates_of,
    with_method,
)

# With 40 tokens a micro-batch the ranks take unequal numbers of passes. The single sample of raft leaves one with none.
CASES = [
    ("grpo", REWARDS),
    ("grpo model.finetune=full train.rollout_lag=1", REWARDS),
    ("raft model.finetune=full train.optimizer=sgd train.sgd_momentum=0.9", REWARDS[:1]),
    ("top_entropy train.gradient_checkpointing=true", [[1.0, 0.0, 0.1]]),
    ("sft model.finetune=full train.gradient_checkpointing=true", REWARDS),
]
SMALL = "train.updates_per_rollout=2", "model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=40"


def trainers(folder, config, world, dtype=torch.float32):
    """A trainer of one process and a sharded one, with the same weights."""
    alone = make_trainer(folder, config, dtype=dtype)
    model, source = open_model(folder, dtype), resolve(str(folder), None)
    sharded = with_method(ShardedTrainer(model, source, config, world), config)
    sharded.load_state_dict({name: sharded.own_part(each) for name, each in alone.state_dict().items()})
    return alone, sharded


def joined(world, shards):
    by_rank = world.all_gather(shards)
    return {
        name: torch.cat([own[name] for own in by_rank]) if each.dim() else each.clone() for name, each in shards.items()
    }


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors.values()])


def compare_with_one_process(folders, cases, dtype, limit, runtime):
    world = runtime.world
    for folder, (objective, rewards) in ((folder, case) for folder in folders for case in cases):
        # In 16 bits the fast path rounds otherwise, by more than sharding may.
        config = compose(*f"objective={objective}".split(), *SMALL, f"fast_paths={dtype == torch.float32}")
        alone, sharded = trainers(folder, config, world, dtype)
        groups, own_groups = (make_groups(config, rewards, trainer=each) for each in (sharded, alone))
        assert sum(map(torch.numel, sharded.parameters)) < 0.51 * sum(map(torch.numel, alone.parameters))
        for step in (1, 2):
            metrics = backward(sharded, updates_of(sharded, groups)[0])
            ours = flat(joined(world, {name: each.grad for name, each in sharded.named_parameters.items()}))
            expected_metrics, expected = gradient(alone, own_groups)
            print(f"{folder.name}, {objective}: relative difference {relative_difference(ours, expected):.1e}")
            assert relative_difference(ours, expected) < limit
            assert metrics == pytest.approx(expected_metrics, rel=10 * limit, abs=limit / 10)
            of_shards, of_one = take_step(sharded, groups, step, 1e-3), take_step(alone, own_groups, step, 1e-3)
            for norm in ("grad_norm", "update_norm"):
                assert of_shards[norm] == pytest.approx(of_one[norm], rel=100 * limit)
            alone.load_state_dict(joined(world, sharded.state_dict()))
            sharded.weights()
            assert flat(dict(sharded.model.named_parameters())).equal(flat(dict(alone.model.named_parameters())))


def compare_and_then_fail(folder, runtime):
    """The last rank fails between two of its passes, while rank 0 has further layers to gather."""
    compare_with_one_process([folder], CASES, torch.float32, 1e-5, runtime)
    config = compose("objective=grpo", *SMALL)
    sharded = trainers(folder, config, runtime.world)[1]
    if not runtime.world.is_main:
        Objective.loss = lambda *_: 1 / 0
    gradient(sharded, make_groups(config))
