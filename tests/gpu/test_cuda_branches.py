"""Cells and gradients on the stand-in GPU. `make test-gpu` has the real one."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModelForCausalLM

from ablate.engines import continuous, padded
from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.engines.sampling import sample_tokens
from ablate.models.fused import scoring
from ablate.models.logprobs import score
from ablate.models.tiny import byte_tokenizer
from ablate.system import paths
from ablate.system.files import read_jsonl
from ablate.training import collate
from benchmarks.architectures import ARCHITECTURES, saved
from benchmarks.full_size import ALTERNATING
from tests.gpu.stand_in import stand_in_gpu
from tests.support import compose, record, relative_difference, slow
from tests.training.batches import gradient, make_groups, make_trainer

CONFIG = ("model.lora.rank=4", "model.lora.alpha=8")
SHORT = (
    *("data=toy", "train.steps=2", "train.prompts_per_step=2", "train.group_size=4", "train.max_new_tokens=3"),
    *("eval=toy_greedy", "eval.limit=2", "eval.max_new_tokens=3", "model.lora.rank=4", "wandb.mode=disabled"),
    ALTERNATING.replace("functions=[", "verifier=").removesuffix("]"),
)
TOLERANCES = {torch.float32: 1e-5, torch.float16: 0.02, torch.bfloat16: 0.15}
PARTS = paths.CONF.parent / "examples" / "parts.py"


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("memory", ["train.micro_batch_tokens=30", slow("train.gradient_checkpointing=true")])
@pytest.mark.parametrize(("architecture", "finetune"), [("qwen2", "lora"), ("qwen3", "full")])
def test_the_gradient_is_that_of_the_cpu(random_models, fast, dtype, memory, architecture, finetune):
    config, folder = compose(*CONFIG, memory, f"model.finetune={finetune}"), random_models[architecture]
    _, expected = gradient(make_trainer(folder, replace(config, fast_paths=False)), make_groups(config))
    with stand_in_gpu():
        trainer = make_trainer(folder, replace(config, fast_paths=fast), device="cuda", dtype=dtype)
        _, ours = gradient(trainer, make_groups(config))
        assert (ours.dtype, ours.is_cuda) == (torch.float32, True)
    assert relative_difference(ours, expected) < TOLERANCES[dtype]


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_native_engine_samples_from_the_trainers_policy(random_models, gpu, fast, dtype):
    model = make_trainer(random_models["qwen2"], compose(*CONFIG), device="cuda", dtype=dtype).model
    requests = [Request(tuple(range(1, length)), (length, 99)) for length in range(20, 26)]
    groups = NativeEngine(model, tuple(range(0, 257, 8)), 200, fast).generate(requests, Sampling(0.8, 12))
    for request, (completion, _) in zip(requests, groups, strict=True):
        expected = score(model, [request.prompt], [completion.tokens], 0.8).logprobs[0].tolist()
        assert completion.logprobs == pytest.approx(expected, abs=1e-4 if dtype == torch.float32 else 0.05)


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"objective={name}"] for name in ("rgra", "raft", "sft", "dapo", "dppo", "reinforce_pp")),
        ["objective=gspo", "train.updates_per_rollout=2", "train.minibatches=2"],
        ["objective=grpo", "fast_paths=false"],
        ["objective=ppo", "objective.teacher_coef=0.1", "teacher.path=builtin:tiny"],
        ["objective=scalerl", "objective.tokens=top_entropy", "train.rollout_lag=1", "objective.importance_cap=2"],
        ["model.finetune=full", "objective=sapo", "objective.kl_coef=0.1", "eval.temperature=1", "eval.top_p=0.9"],
        [
            f"+objective.loss_function={PARTS}:with_entropy_bonus",
            "+objective.options.bonus=1",
            "+objective.needs=[entropy]",
        ],
    ],
    ids=lambda overrides: overrides[0][-16:],
)
def test_a_cell_trains_and_evaluates(ablate, random_models, gpu, overrides):
    outcome = ablate(f"model.path={random_models['qwen2']}", "prompt=bare", *SHORT, *overrides)
    assert any(row["grad_norm"] for row in read_jsonl(outcome.cell / "metrics.jsonl"))
    assert len(read_jsonl(next(outcome.cell.glob("eval/*.jsonl")))) == 2
    assert "device stand-in GPU, precision bfloat16, engine native, since vLLM is not installed" in outcome.out


@pytest.mark.parametrize("capability", [(9, 0), pytest.param((7, 5), marks=pytest.mark.slow)], ids=["H100", "T4"])
def test_a_stopped_cell_resumes_and_exports(ablate, command, random_models, tripwire, tmp_path, capability):
    cell = (
        f"model.path={random_models['llama']}",
        "prompt=bare",
        *SHORT,
        "train.steps=3",
        "eval.every=2",
        tripwire.reward,
    )
    with stand_in_gpu(capability=capability):
        assert ablate(*cell, "output_dir=unbroken").code == 0
        tripwire.set(step=3, signal="SIGTERM")
        assert ablate(*cell).code == 143
        resumed = ablate(*cell)
        assert command("export", str(resumed.cell), "--out", "merged").code == 0
    assert "resuming after step 2" in resumed.out
    assert ("precision float16" in resumed.out) == (capability == (7, 5))
    assert record(resumed.cell) == record(tmp_path / "unbroken" / resumed.cell.name)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "merged").num_parameters() > 0


@pytest.mark.parametrize(
    ("module", "name", "fault", "error"),
    [
        (collate, "to_device", lambda tensors, _: list(tensors), "same device"),
        (scoring, "indices", lambda lists, _: [torch.tensor(each) for each in lists], "same device"),
        (continuous, "sample_tokens", lambda logits, *_: [torch.tensor(logits.numpy()[:, 0] * 0)] * 2, "to numpy"),
    ],
    ids=["advantages left on the host", "positions left on the host", "numpy on the device"],
)
def test_the_stand_in_catches_a_fault_that_the_cpu_does_not(random_models, monkeypatch, module, name, fault, error):
    def work(device):
        trainer = make_trainer(random_models["llama"], config := compose(*CONFIG), device=device)
        gradient(trainer, make_groups(config))
        NativeEngine(trainer.model, (), 99, True).generate([Request((1, 2), (0,))], Sampling(1.0, 1))

    monkeypatch.setattr(module, name, fault)
    work("cpu")
    with stand_in_gpu(), pytest.raises((RuntimeError, TypeError), match=error):
        work("cuda")


@pytest.mark.slow
def test_the_papers_command_completes_offline(tmp_path):
    """The Hub's cache holds small random models under the three names, with the real chat templates."""
    for name, (_, (*_, heads, _)) in ARCHITECTURES.items():
        model, is_llama = compose(f"model={name}").model, name == "llama1b"
        tokenizer, marks = byte_tokenizer(), ["<|im_start|>", "<|start_header_id|>", "<|end_header_id|>"]
        tokenizer.chat_template = (
            files("trl").joinpath(f"chat_templates/{'llama3_2' if is_llama else 'qwen2_5'}.jinja").read_text()
        )
        ends = (
            {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"} if is_llama else {"eos_token": "<|im_end|>"}
        )
        tokenizer.add_special_tokens({**ends, "extra_special_tokens": marks})
        sizes = {
            "vocab_size": len(tokenizer),
            "hidden_size": 4 * heads,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
        }
        cached = tmp_path / "hub" / f"models--{model.path.replace('/', '--')}" / "snapshots" / model.revision
        saved(name, tokenizer, cached, **sizes)
    paper = "-m", "model=qwen05,qwen15,llama1b", "objective=grpo,rgra,raft"
    done = subprocess.run(
        [sys.executable, "-m", "tests.gpu.stand_in", *paper, *SHORT, "cells_per_gpu=2"],
        cwd=tmp_path,
        env=os.environ
        | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "PYTHONPATH": str(paths.CONF.parent)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("device stand-in GPU, precision bfloat16, engine native") == 9
    cells = [each.parent for each in tmp_path.glob("outputs/*/result.json")]
    assert [list(json.loads((cell / "result.json").read_text())["benchmarks"]) for cell in cells] == [
        ["toy_greedy"]
    ] * 9
    assert [any(row["grad_norm"] for row in read_jsonl(cell / "metrics.jsonl")) for cell in cells] == [True] * 9


@pytest.mark.parametrize("fast", [True, False])
def test_a_group_that_exceeds_the_kv_cache_is_generated_in_pieces(random_models, gpu, fast):
    model = make_trainer(random_models["llama"], compose(*CONFIG), device="cuda").model
    asked = [Request((1, 2, 3), tuple(range(5))), Request((4, 5), (7, 8))], Sampling(1.0, 3)
    roomy, tight = (NativeEngine(model, (), budget, fast) for budget in (999, 12))
    expected = roomy.generate(*asked)
    with patch.object(continuous if fast else padded, "sample_tokens", wraps=sample_tokens) as sampling:
        groups = tight.generate(*asked)
    assert max(len(call.args[0]) for call in sampling.call_args_list) == 2
    assert [[reply.tokens for reply in group] for group in groups] == [
        [reply.tokens for reply in group] for group in expected
    ]
