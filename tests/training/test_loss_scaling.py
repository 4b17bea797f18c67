"""fp16, whose arithmetic is real on a CPU too."""

from dataclasses import replace

import pytest
import torch

from ablate.system.errors import NotFiniteError
from ablate.training import loss_scaling
from tests.support import compose, relative_difference
from tests.training.batches import gradient, make_groups, make_trainer, take_step

CONFIG = ("model.lora.rank=4", "model.lora.alpha=8", "objective=reinforce", "objective.kl_coef=0")


def scaled_groups(config, factor):
    return [[replace(each, advantage=each.advantage * factor) for each in group] for group in make_groups(config)]


def error_in_fp16(folder, factor, fast=True):
    config = replace(compose(*CONFIG), fast_paths=fast)
    exact, half = (make_trainer(folder, config, dtype=dtype) for dtype in (torch.float32, torch.float16))
    return relative_difference(*(gradient(each, scaled_groups(config, factor))[1] for each in (half, exact)))


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("factor", [1e-6, 1e4], ids=["would underflow", "overflows at first"])
def test_the_gradient_is_that_of_fp32(random_models, fast, factor):
    assert error_in_fp16(random_models["llama"], factor, fast) < 0.02


def test_without_scaling_a_small_gradient_is_lost(random_models, monkeypatch):
    monkeypatch.setattr(loss_scaling, "FIRST", 1.0)
    assert error_in_fp16(random_models["llama"], 1e-8) > 0.5


def test_a_gradient_that_overflows_at_every_scale_is_an_error(random_models):
    with pytest.raises(NotFiniteError, match="every loss scale"):
        error_in_fp16(random_models["llama"], 1e12)


def test_no_update_is_skipped_and_the_scale_resumes(random_models, monkeypatch):
    monkeypatch.setattr(loss_scaling, "UPDATES_PER_DOUBLING", 1)
    config = compose(*CONFIG)
    first, resumed = (make_trainer(random_models["llama"], config, dtype=torch.float16) for _ in range(2))
    lowered = take_step(first, scaled_groups(config, 1e4), 1, 0.01)
    assert (first.version, lowered["loss_scale"] < loss_scaling.FIRST) == (1, True)
    resumed.load_state_dict({name: each.clone() for name, each in first.state_dict().items()})
    ours, expected = (take_step(each, make_groups(config), 2, 0.01) for each in (resumed, first))
    assert ours == expected
    assert ours["loss_scale"] == 2 * lowered["loss_scale"]
