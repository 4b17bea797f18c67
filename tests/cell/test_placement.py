"""Which device, precision and engine a cell gets, and how it divides a GPU. The GPU is a stand-in."""

import os

import pytest
import torch

from ablate.cell.memory import plan_memory
from ablate.cell.placement import place
from ablate.cell.planning import make_plans
from ablate.engines import choice
from ablate.engines.vllm.engine import cache_bytes
from ablate.models import gpu_checks
from ablate.models.gpu_driver import driver_of
from ablate.models.loading import skeleton
from ablate.system.errors import AblateError
from benchmarks.architectures import config_of
from tests.gpu.stand_in import stand_in_gpu
from tests.support import BRIEF, compose, save_random_model, save_without_weights

H100, T4, V100 = (80e9, (9, 0)), (15e9, (7, 5)), (32e9, (7, 0))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """The paper's step for Qwen2.5-0.5B at its true size. Planning reads no weights."""
    folder = tmp_path_factory.mktemp("qwen05")
    save_without_weights(config_of("qwen05"), folder)
    return f"model.path={folder}", "data=toy", "train.steps=2", "eval=toy_greedy", "wandb.mode=disabled"


@pytest.fixture
def placed(qwen, tmp_path):
    def run(card, *cells, has_vllm=True):
        plans = make_plans([compose(*qwen, f"output_dir={tmp_path}", *cell.split()) for cell in cells or [""]])
        with stand_in_gpu(*card), pytest.MonkeyPatch.context() as patch:
            patch.setattr(choice, "find_spec", lambda _: has_vllm)
            return [(placement := place(plan), plan_memory(plan, placement), plan) for plan in plans]

    return run


@pytest.mark.parametrize(
    ("card", "cell", "dtype", "engine", "reason"),
    [
        (H100, "", torch.bfloat16, "vllm", None),
        (T4, "", torch.float16, "vllm", None),
        (V100, "", torch.float16, "native", "older than a T4"),
        (T4, "model.dtype=bfloat16", torch.bfloat16, "native", "older than an A100"),
        (H100, "model.dtype=float32", torch.float32, "native", "take 16 bits"),
        (H100, "model.lora.rank=600", torch.bfloat16, "native", "up to rank 512"),
        (H100, "device=cpu", torch.float32, "native", None),
    ],
)
def test_auto_is_vllm_where_it_can_run_and_else_says_why(placed, card, cell, dtype, engine, reason):
    ((placement, *_),) = placed(card, cell)
    assert (placement.dtype, placement.engine) == (dtype, engine)
    assert reason in placement.why_not_vllm if reason else placement.why_not_vllm is None
    if reason:
        with pytest.raises(AblateError, match=reason):
            placed(card, f"{cell} engine=vllm")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Put a stand-in for nvidia-smi on the path. It lists another GPU before ours."""

    def install(mode="Default", version="580.65.06"):
        program = tmp_path / "bin" / "nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\necho 'GPU-other, Default, {version}'\necho 'GPU-stand-in, {mode}, {version}'\n")
        program.chmod(0o755)
        driver_of.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    yield install
    driver_of.cache_clear()


def test_a_gpu_in_exclusive_mode_gets_one_process_unless_mps_runs(placed, driver, tmp_path):
    driver(mode="Exclusive_Process")
    assert "Exclusive-Process mode" in placed(H100)[0][0].why_not_vllm
    for cell in ("engine=vllm", "cells_per_gpu=2"):
        with pytest.raises(AblateError, match="Exclusive-Process mode"):
            placed(H100, cell)
    (tmp_path / "control").touch()
    driver(mode="Exclusive_Process")
    assert placed(H100, "cells_per_gpu=2")[0][0].engine == "vllm"


@pytest.mark.parametrize(
    ("version", "torch_cuda", "wheel", "engine"),
    [
        ("550.54.15", "12.8", "0.34.0", "native"),
        ("550.54.15", "12.8", "0.34.0+cu129", "vllm"),
        ("550.54.15", "13.0", "0.34.0", "vllm"),
        ("580.65.06", "12.8", "0.34.0", "vllm"),
    ],
)
def test_vllm_needs_a_driver_for_its_own_cuda(placed, driver, monkeypatch, version, torch_cuda, wheel, engine):
    driver(version=version)
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    monkeypatch.setattr(choice, "vllm_version", lambda: wheel)
    assert placed(H100)[0][0].engine == engine


@pytest.mark.parametrize(
    ("architecture", "card", "cell", "dtype", "reason"),
    [
        ("gemma3", H100, "", torch.bfloat16, None),
        ("gemma3", T4, "", torch.float32, "not float32"),
        ("gemma3", H100, "model.dtype=float16", torch.float16, "refuses gemma3 in float16"),
        ("qwen3_5", H100, "model.dtype=float32 model.finetune=full", torch.float32, "linear attention"),
        ("gpt2", H100, "", torch.bfloat16, "has not been tried with gpt2"),
    ],
)
def test_auto_looks_at_the_model(placed, tmp_path, architecture, card, cell, dtype, reason):
    folder = save_random_model(architecture, tmp_path / "model")
    ((placement, *_),) = placed(card, f"model.path={folder} {cell}")
    assert placement.dtype == dtype
    assert reason in placement.why_not_vllm if reason else placement.engine == "vllm"


def test_cells_that_share_a_gpu_never_let_vllm_sleep(placed):
    assert placed((16e9, (8, 6)), "cells_per_gpu=2")[0][1].sleeps is False
    with pytest.raises(AblateError, match="falls asleep"):
        placed(H100, "cells_per_gpu=2 engine.sleep=true")


def test_a_sweep_keeps_to_one_engine(placed):
    placements = [each for each, *_ in placed(H100, "model.dtype=bfloat16", "model.dtype=float32", "objective=base")]
    assert [each.engine for each in placements] == ["native"] * 3
    assert "for another of its cells" in placements[0].why_not_vllm


def test_a_sweep_that_began_without_vllm_goes_on_without_it(ablate, tmp_path):
    assert ablate(*BRIEF).code == 0
    plans = make_plans([compose(*BRIEF, f"seed={seed}") for seed in (0, 1)])
    with stand_in_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "find_spec", lambda _: True)
        assert "has begun with the native engine" in place(plans[1]).why_not_vllm


def test_vllm_gets_a_cache_for_the_work_and_sleeps_only_where_it_must(placed):
    ((_, roomy, plan),), ((_, tight, _),) = placed(H100), placed((8e9, (8, 6)))
    assert (roomy.sleeps, tight.sleeps) == (False, True)
    assert roomy.cache_tokens >= 24 * 8 * 512
    assert cache_bytes(skeleton(plan.model).bfloat16(), roomy.cache_tokens) < 4e9
    assert placed(H100, "engine.sleep=true")[0][1].sleeps


def test_blocks_and_the_native_cache_follow_the_card(placed):
    large, small = (placed(card, "eval.max_new_tokens=4096", has_vllm=False)[0][1] for card in (H100, T4))
    assert large.cache_tokens > 4 * small.cache_tokens
    assert large.block_size > small.block_size > 256
    given = placed(H100, "eval.block_size=7 engine.batch_tokens=999", has_vllm=False)[0][1]
    assert (given.block_size, given.cache_tokens) == (7, 999)


@pytest.mark.parametrize(("card", "is_suggested"), [(H100, True), (T4, False)])
def test_check_suggests_sharing_a_gpu_where_cells_fit(command, qwen, monkeypatch, card, is_suggested):
    monkeypatch.setattr("ablate.models.device.CORES", 8)
    with stand_in_gpu(*card):
        outcome = command("check", *qwen, "seed=0,1")
    assert outcome.code == 0, outcome.err
    assert ("Try cells_per_gpu=2" in outcome.out) == is_suggested
    assert "native engine, since vLLM is not installed" in outcome.err


def test_a_cell_that_shares_a_gpu_keeps_to_its_share(ablate, random_models, gpu):
    cell = f"model.path={random_models['llama']}", "objective=base", "eval=toy_greedy", "eval.limit=1", "prompt=bare"
    assert ablate(*cell, "eval.max_new_tokens=1", "cells_per_gpu=4").code == 0
    assert 0.2 < gpu.memory_fraction < 0.25


def test_a_driver_that_is_too_old_is_an_error(ablate, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    ablate(*BRIEF).assert_refused("driver is too old", "device=cpu")
    assert ablate(*BRIEF, "device=cpu").code == 0


def test_a_gpu_beside_a_torch_without_cuda_is_an_error(ablate, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_checks, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.version, "cuda", None)
    (tmp_path / "nvidia0").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    ablate(*BRIEF).assert_refused("built without CUDA", "make install-gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ablate(*BRIEF).code == 0


def test_check_finds_that_triton_has_no_compiler(command, qwen, gpu, monkeypatch):
    monkeypatch.setattr(gpu_checks, "find_spec", lambda _: True)
    monkeypatch.setenv("CC", "no-such-compiler")
    command("check", *qwen).assert_refused("a C compiler")
