import math
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from ablate.cell.runtime import Runtime
from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.training.logprob_mismatch import LogprobMismatch, LogprobMismatchLimit
from tests.support import compose, open_model
from tests.training.batches import gradient, logprobs_of, make_groups, make_trainer

LORA = ("model.lora.rank=4", "model.lora.alpha=4")
BF16 = LogprobMismatchLimit(torch.bfloat16)


def test_the_limit_allows_for_the_rounding_of_bf16():
    BF16.check(LogprobMismatch(1000, 140.0, 139.0), temperature=1.0, where="")
    BF16.check(LogprobMismatch(1000, 600.0, math.inf), temperature=0.5, where="")
    BF16.check(LogprobMismatch(10, 1.4, 0.1), temperature=1.0, where="")  # too few tokens to tell the two models apart
    for guard, total in ((LogprobMismatchLimit(torch.float32), 140.0), (BF16, 600.0), (BF16, math.nan)):
        with pytest.raises(AblateError, match="max_logprob_gap"):
            guard.check(LogprobMismatch(1000, total, math.inf), temperature=1.0, where="")


def test_a_sampler_without_the_adapter_is_caught_within_the_limit_of_bf16(random_models):
    config = compose(*LORA)
    trainer = make_trainer(random_models["qwen2"], config, dtype=torch.bfloat16)
    samples = [sample for group in make_groups(config, [[0.0, 1.0] * 24]) for sample in group]
    rows = partial(logprobs_of, make_trainer(random_models["qwen2"], config))
    healthy, untrained = (
        [[replace(sample, sampler_logprobs=row) for sample, row in zip(samples, rows(samples, off), strict=True)]]
        for off in (False, True)
    )
    assert gradient(trainer, healthy)[0]["logprob_gap"] > 1e-3
    with pytest.raises(AblateError, match="from the untrained model's by only"):
        gradient(trainer, untrained)


@pytest.mark.parametrize("stale_rank", [None, 0, 1, 2])
def test_an_evaluation_checks_every_rank(random_models, stale_rank):
    config = compose(*LORA, "engine=native")
    trainer = make_trainer(random_models["qwen2"], config, dtype=torch.bfloat16)
    current, stale = (NativeEngine(each, (0,), None) for each in (trainer.model, open_model(random_models["qwen2"])))

    class ThreeRanks(NativeEngine):
        def generate(self, requests, sampling, _):
            groups = current.generate(requests, sampling)
            if stale_rank is not None:
                groups[stale_rank::3] = stale.generate(requests[stale_rank::3], sampling)
            return groups

    engine = ThreeRanks(trainer.model, (0,), None)
    plan = SimpleNamespace(config=config, adapter_rank=config.model.lora.rank)
    runtime = Runtime(plan, World(0, 3), None, None, trainer.model, engine, trainer, block_size=256)
    asked = [Request((i + 1,), (i,)) for i in range(24)], Sampling(1.0, 40)
    if stale_rank is None:
        assert runtime.generate_checked(*asked) == current.generate(*asked)
    else:
        with pytest.raises(AblateError, match=r"In an evaluation, .* untrained"):
            runtime.generate_checked(*asked)
