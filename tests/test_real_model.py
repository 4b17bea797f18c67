"""SmolLM2-135M on real GSM8K."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM

from ablate.cell.planning import make_plan
from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.models.fused import scoring as fused
from ablate.models.loading import load_model, load_tokenizer
from ablate.models.logprobs import check_head, score
from ablate.models.source import download
from ablate.system.files import read_jsonl
from tests.support import compose, real


@pytest.fixture(scope="module")
def plan():
    plan = real(lambda: make_plan(compose("model=smol135", "eval=gsm8k", "eval.limit=3")))
    real(lambda: download(plan.model, weights=True))
    return plan


@pytest.mark.slow
def test_greedy_output_equals_that_of_generate(plan):
    tokenizer, model = load_tokenizer(plan.model), load_model(plan.model, torch.float32)
    prompts = [tokenizer.encode_prompt(prompt) for prompt in plan.evaluations[0].prompts]
    groups = NativeEngine(model, tokenizer.end_tokens, 10**4).generate(
        [Request(p, (0,)) for p in prompts], Sampling(0, 20)
    )
    for prompt, (completion,) in zip(prompts, groups, strict=True):
        ids = torch.tensor([prompt])
        expected = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=20)
        assert list(completion.tokens) == expected[0, len(prompt) :].tolist()


def test_a_cell_trains_and_evaluates_and_peft_alone_loads_its_adapter(plan, ablate):
    small = "train.steps=2", "train.prompts_per_step=1", "train.group_size=2", "train.max_new_tokens=12", "device=cpu"
    cell = ablate(
        "model=smol135", "objective=raft", "eval=gsm8k", *small, "eval.limit=2", "eval.max_new_tokens=12"
    ).cell
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 1e-3 for row in read_jsonl(cell / "metrics.jsonl"))
    assert [row["id"][:5] for row in read_jsonl(next(cell.glob("eval/gsm8k-*")))] == ["test/"] * 2
    loaded = AutoPeftModelForCausalLM.from_pretrained(cell / "adapter")
    assert [bool(p.any()) for name, p in loaded.named_parameters() if "lora_B" in name] == [True] * 7 * 30


def test_bf16_passes_the_checks_and_stays_near_fp32(plan):
    """Real weights have outliers that random ones lack."""
    tokenizer, model = load_tokenizer(plan.model), load_model(plan.model, torch.float32)
    asked = (
        [tokenizer.encode_solution("Add")[:1]],
        [tokenizer.encode_solution(" 48 and 24, which makes 72 clips.")],
        1.0,
    )
    with torch.no_grad():
        expected = score(model, *asked).logprobs
        check_head(model := load_model(plan.model, torch.bfloat16))
        fused.check_model(model.requires_grad_(False))
        assert (fused.score(model, *asked).logprobs - expected).abs().mean() < 0.14
