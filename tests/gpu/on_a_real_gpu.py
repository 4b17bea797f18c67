"""`make test-gpu`: what to run first on a new GPU machine. It downloads nothing. The name keeps it out of `make test`.

With ABLATE_TEST_DEVICE=cpu the same checks run in bf16 on a CPU, which tests these tests.
"""

import json
import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.models.logprobs import score
from ablate.models.tiny import byte_tokenizer
from ablate.system.files import read_jsonl
from benchmarks.architectures import saved
from benchmarks.full_size import SHORT
from tests.support import QUICK, compose, relative_difference
from tests.training.batches import gradient, make_groups, make_trainer

DEVICE = os.environ.get("ABLATE_TEST_DEVICE", "cuda")
GPUS = torch.cuda.device_count() if DEVICE == "cuda" else 0
BF16 = (f"device={DEVICE}", "model.dtype=bfloat16")
CONFIG = ("model.lora.rank=4", "model.lora.alpha=8")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not GPUS, reason=f"torch {torch.__version__} sees no GPU")
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed: pip install -e '.[vllm]'")
ENGINES = ["native", pytest.param("vllm", marks=needs_vllm)]


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("budget", [30, 8192])
def test_the_gradient_is_that_of_a_cpu_in_fp32(random_models, fast, dtype, tolerance, budget):
    config = compose(*CONFIG, f"train.micro_batch_tokens={budget}")
    _, expected = gradient(make_trainer(random_models["llama"], replace(config, fast_paths=False)), make_groups(config))
    trainer = make_trainer(random_models["llama"], replace(config, fast_paths=fast), device=DEVICE, dtype=dtype)
    _, ours = gradient(trainer, make_groups(config))
    assert (ours.dtype, ours.device.type) == (torch.float32, DEVICE)
    assert relative_difference(ours.cpu(), expected) < tolerance


@pytest.mark.parametrize("fast", [True, False])
def test_the_native_engine_samples_from_the_trainers_policy(random_models, fast):
    model = make_trainer(random_models["qwen2"], compose(*CONFIG), device=DEVICE).model
    requests = [Request(tuple(range(1, length)), (length, 99)) for length in range(20, 32)]
    groups = NativeEngine(model, tuple(range(0, 257, 16)), 500, fast).generate(requests, Sampling(0.8, 80))
    for request, (completion, _) in zip(requests, groups, strict=True):
        expected = score(model, [request.prompt], [completion.tokens], 0.8).logprobs[0]
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-2)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_tiny_model_learns_in_bf16(ablate, engine):
    cell = ablate("-m", "model=tiny", f"engine={engine}", "eval=toy_validation", "eval.limit=400", *BF16).cell
    steps, (run,) = read_jsonl(cell / "metrics.jsonl"), json.loads((cell / "provenance.json").read_text())["runs"]
    print(run["device"], f"gaps up to {max(row['logprob_gap'] for row in steps):.2g}")
    assert (run["device"] != "cpu", run["dtype"], run["engine"]) == (bool(GPUS), "bfloat16", engine)
    assert json.loads((cell / "result.json").read_text())["benchmarks"]["toy_validation"]["accuracy"] > 0.78


@pytest.mark.parametrize("engine", ENGINES)
def test_qwen05_at_its_true_size_trains(ablate, tmp_path_factory, engine):
    model = saved("qwen05", byte_tokenizer(), tmp_path_factory.getbasetemp() / "qwen05")
    paper = ("train.prompts_per_step=8", "train.max_new_tokens=512") if GPUS else ("train.max_new_tokens=2",)
    steps = read_jsonl(ablate(f"model.path={model}", *SHORT, *paper, *BF16, f"engine={engine}").cell / "metrics.jsonl")
    print(f"{steps[-1]['tokens_per_second']:.0f} tokens a second")
    assert [(row["grad_norm"] > 0, row["logprob_gap"] < 0.2) for row in steps] == [(True, True)] * 2


@pytest.mark.skipif(not GPUS, reason="needs a GPU's allocator")
def test_running_out_of_memory_gives_the_same_gradient(random_models):
    config = compose(*CONFIG, "train.micro_batch_tokens=1000000", "train.gradient_checkpointing=false")
    trainer = make_trainer(random_models["llama"], config, device=DEVICE)
    groups = make_groups(config, [[0.0, 1.0] * 32] * 100)
    torch.cuda.reset_peak_memory_stats()
    _, expected = gradient(trainer, groups)
    torch.cuda.empty_cache()
    room = (torch.cuda.max_memory_allocated() + torch.cuda.memory_reserved()) / 2
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        metrics, ours = gradient(trainer, groups)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert metrics["memory_retries"] > 0
    assert relative_difference(ours, expected) < 1e-3


@pytest.mark.skipif(DEVICE == "cuda" and GPUS < 2, reason="needs two GPUs")
def test_two_processes_take_the_step_of_one(ablate, tmp_path):
    cell = *QUICK, "objective=sft", f"device={DEVICE}", "model.dtype=float32", "engine=native"
    both = ablate(*cell, "processes=2").cell
    assert ablate(*cell, "output_dir=alone").code == 0
    ours, expected = (read_jsonl(each / "metrics.jsonl") for each in (both, tmp_path / "alone" / both.name))
    assert [row["grad_norm"] for row in ours] == pytest.approx([row["grad_norm"] for row in expected], rel=1e-3)
