"""`make test-gpu`: what to run first on a new GPU machine. It downloads nothing. The name keeps it out of `make test`.

Its outcomes go to outputs/gpu-report.json. With ABLATE_TEST_DEVICE=cpu the checks run on a CPU, which tests them.
"""

import json
import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.models.device import has_bf16
from ablate.models.logprobs import score
from ablate.models.tiny import byte_tokenizer
from ablate.system.files import read_jsonl
from benchmarks.architectures import ARCHITECTURES, saved
from benchmarks.full_size import SHORT
from tests.support import QUICK, compose, relative_difference
from tests.training.batches import gradient, make_groups, make_trainer

DEVICE = os.environ.get("ABLATE_TEST_DEVICE", "cuda")
GPUS = torch.cuda.device_count() if DEVICE == "cuda" else 0
HALF = "float16" if GPUS and not has_bf16(torch.device("cuda")) else "bfloat16"
IN_16_BITS = (f"device={DEVICE}", f"model.dtype={HALF}")
CONFIG = ("model.lora.rank=4", "model.lora.alpha=8")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not GPUS, reason=f"torch {torch.__version__} sees no GPU")
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed: make install-gpu")


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.15), (torch.float16, 0.03)])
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


@pytest.mark.parametrize(
    ("engine", "dtype"), [("native", HALF), ("native", "float16"), pytest.param("vllm", HALF, marks=needs_vllm)]
)
def test_the_tiny_model_learns_in_16_bits(ablate, record_property, engine, dtype):
    settings = f"engine={engine}", f"device={DEVICE}", f"model.dtype={dtype}"
    cell = ablate("-m", "model=tiny", "eval=toy_validation", "eval.limit=400", *settings).cell
    steps, (run,) = read_jsonl(cell / "metrics.jsonl"), json.loads((cell / "provenance.json").read_text())["runs"]
    accuracy = json.loads((cell / "result.json").read_text())["benchmarks"]["toy_validation"]["accuracy"]
    record_property("accuracy", accuracy)
    record_property("largest_logprob_gap", max(row["logprob_gap"] for row in steps))
    assert (run["device"] != "cpu", run["dtype"], run["engine"]) == (bool(GPUS), dtype, engine)
    assert accuracy > 0.78


@pytest.mark.parametrize(
    ("name", "engine"),
    [*((name, "native") for name in ARCHITECTURES), pytest.param("qwen05", "vllm", marks=needs_vllm)],
)
def test_an_architecture_trains_and_evaluates_at_its_true_size(ablate, tmp_path_factory, record_property, name, engine):
    model = saved(name, byte_tokenizer(), tmp_path_factory.getbasetemp() / name)
    tokens = 64 if GPUS else 2
    work = f"train.max_new_tokens={tokens}", "eval=toy_greedy", "eval.limit=8", f"eval.max_new_tokens={tokens}"
    cell = ablate(f"model.path={model}", *SHORT, *work, *IN_16_BITS, f"engine={engine}").cell
    steps = read_jsonl(cell / "metrics.jsonl")
    record_property("largest_logprob_gap", max(row["logprob_gap"] for row in steps))
    assert [(row["grad_norm"] > 0, row["logprob_gap"] < 0.2) for row in steps] == [(True, True)] * 2
    assert len(read_jsonl(next(cell.glob("eval/*.jsonl")))) == 8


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
