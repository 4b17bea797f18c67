"""`make test-vllm`. The file's name keeps it out of `make test`."""

import json
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import fmean

import psutil
import pytest
import torch

from ablate.cell.planning import make_plan
from ablate.cell.runtime import open_runtime
from ablate.engines.interface import Request, Sampling
from ablate.engines.vllm.engine import ServerConfig, VllmEngine
from ablate.models.logprobs import score
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.files import read_jsonl
from ablate.tasks.prompts import prompt_for
from ablate.tasks.stops import StopStrings
from tests.support import (
    BRIEF,
    FAMILIES,
    QUICK,
    RANDOM_CELL,
    TIED_VALUES,
    compose,
    open_model,
    record,
    save_random_model,
)
from tests.vllm.in_its_process import play_turns

ON_GPU = torch.cuda.is_available()  # there vLLM's adapters run in bf16 alone
GAP = 0.2 if ON_GPU else 1e-3
SMOL = ("model=smol135", "objective=raft", "eval=gsm8k", "eval.limit=8", "eval.max_new_tokens=24")
SMOL += ("train.steps=3", "train.prompts_per_step=2", "train.group_size=2", "train.max_new_tokens=32")
SMOL += ("train.learning_rate=3e-4", "train.warmup_steps=0")
NEEDS_GPU_KERNELS = pytest.mark.skipif(not ON_GPU, reason="vLLM's CPU build can neither adapt nor reload experts")


def cell_of(ablate, name, *overrides):
    outcome = ablate(*overrides, f"output_dir={name}")
    assert outcome.code == 0, outcome.err
    (cell,) = outcome.output_dir.with_name(name).glob("*-s0-*")
    return cell


def gaps(cell):
    found = [row["logprob_gap"] for row in read_jsonl(cell / "metrics.jsonl")]
    print(f"{cell.name}: gaps up to {max(found):.1e}")
    return found


def accuracy(cell):
    return json.loads((cell / "result.json").read_text())["benchmarks"]["toy"]["accuracy"]


def agreement(ablate, cell, benchmark, *overrides):
    """The share of greedy answers that the native engine repeats from the same adapter."""
    (file,) = cell.glob(f"eval/{benchmark}-*")
    theirs = read_jsonl(file)
    file.unlink()
    assert cell_of(ablate, cell.parent.name, *overrides, "engine=native") == cell
    runs = json.loads((cell / "provenance.json").read_text())["runs"]
    assert [(run["engine"], run["trains"]) for run in runs] == [("vllm", True), ("native", False)]
    share = fmean(one["response"] == other["response"] for one, other in zip(theirs, read_jsonl(file), strict=True))
    print(f"{cell.name}: {share:.1%} of {len(theirs)} greedy answers agree")
    return share


def test_the_tiny_model_learns_as_with_the_native_engine(ablate):
    base = accuracy(cell_of(ablate, "base", "model=tiny", "objective=base", "engine=native"))
    native, vllm = (cell_of(ablate, engine, "model=tiny", f"engine={engine}") for engine in ("native", "vllm"))
    assert accuracy(vllm) > base + 0.2
    assert accuracy(vllm) == pytest.approx(accuracy(native), abs=0.06)  # the engines draw other random numbers
    assert agreement(ablate, vllm, "toy_greedy", "model=tiny") >= (0.95 if ON_GPU else 1)
    assert max(gaps(vllm)) < GAP
    print(f"sampled accuracy: {base:.1%} untrained, {accuracy(native):.1%} native, {accuracy(vllm):.1%} vLLM")


def test_smollm2_trains_and_its_greedy_answers_agree(ablate):
    cell = cell_of(ablate, "smol", *SMOL, "engine=vllm")
    assert all(row["grad_norm"] > 0 for row in read_jsonl(cell / "metrics.jsonl"))
    assert agreement(ablate, cell, "gsm8k", *SMOL) >= (0.5 if ON_GPU else 1)
    assert max(gaps(cell)) < GAP


def test_smollm2_trains_in_full_and_its_greedy_answers_agree(ablate):
    full = *SMOL, "model.finetune=full", "train.learning_rate=3e-5"
    cell = cell_of(ablate, "full", *full, "engine=vllm")
    assert all(row["grad_norm"] > 0 for row in read_jsonl(cell / "metrics.jsonl"))
    assert max(gaps(cell)) < GAP
    assert agreement(ablate, cell, "gsm8k", *full) >= (0.5 if ON_GPU else 1)


def test_smollm2_plays_a_game_within_the_check_of_log_probabilities(ablate):
    """The entropy bonus moves the weights even if no game is won, so the second step has a new adapter."""
    game = "model=smol135", "env=guess", "eval.limit=2", "model.lora.rank=8", "objective.entropy_coef=0.1"
    small = "train.steps=2", "train.prompts_per_step=1", "train.group_size=4"
    cell = cell_of(ablate, "game", *game, *small, "train.learning_rate=3e-4", "train.warmup_steps=0", "engine=vllm")
    steps = read_jsonl(cell / "metrics.jsonl")
    assert all(row["turns"] > 1 for row in steps)
    assert all(row["grad_norm"] > 0 for row in steps)
    assert max(gaps(cell)) < GAP


@pytest.mark.parametrize("finetune", ["lora", "full"])
def test_lagged_weights_reach_vllm_and_top_p_passes_the_check(ablate, finetune):
    lag = "train.steps=5", "train.rollout_lag=2", "train.learning_rate=3e-3", "train.warmup_steps=0", "eval.top_p=0.7"
    cell = cell_of(ablate, "lag", *BRIEF, *lag, f"model.finetune={finetune}", "engine=vllm")
    assert max(gaps(cell)) < GAP
    assert read_jsonl(cell / "metrics.jsonl")[-1]["effective_sample_size"] < 0.999


def test_stop_strings_act_in_training_and_both_engines_stop_alike(ablate):
    stopping = *QUICK, "eval=toy_greedy", "train.stop=['\\n']", "eval.stop=[',1']", "train.logged_samples=32"
    cell = cell_of(ablate, "stop", *stopping, "engine=vllm")
    assert max(gaps(cell)) < GAP
    assert not any("\n" in row["response"] for row in read_jsonl(cell / "samples.jsonl"))
    answers = read_jsonl(next(cell.glob("eval/*")))
    assert any(row["tokens"] == len(row["response"]) + 2 for row in answers)
    assert {row["finish_reason"] for row in answers} == {"stop"}
    assert agreement(ablate, cell, "toy_greedy", *stopping) >= (0.5 if ON_GPU else 1)


def test_a_healthy_run_in_bf16_passes_the_guard(ablate):
    bf16 = "model.dtype=bfloat16", "train.steps=2", "objective.importance_cap=2", "eval=none", "model.lora.rank=16"
    assert 1e-3 < max(gaps(cell_of(ablate, "bf16", *SMOL, *bf16, "engine=vllm"))) < 0.2


@pytest.mark.skipif(ON_GPU, reason="needs two GPUs, and exact resuming")
def test_two_processes_with_a_vllm_each_resume_exactly(ablate, tripwire):
    cell = *BRIEF, "train.steps=4", "engine=vllm", "processes=2", tripwire.reward
    unbroken = cell_of(ablate, "unbroken", *cell)
    tripwire.set(step=3, signal="SIGTERM")
    assert ablate(*cell, "output_dir=broken").code == 143
    assert record(cell_of(ablate, "broken", *cell)) == record(unbroken)
    assert max(gaps(unbroken)) < GAP
    commands = [each.cmdline() for each in psutil.Process().children(True)]
    left = {command[3] for command in commands if "ablate.system.subprocess" in " ".join(command)}
    assert left <= {"ablate.grading.worker"}  # the grader stays for the next cell


@pytest.mark.skipif(ON_GPU, reason="needs two GPUs")
@pytest.mark.parametrize("finetune", ["lora", "full"])
def test_sharded_weights_reach_the_vllm_of_each_rank(ablate, tmp_path, finetune):
    """The model's heads are wide enough for vLLM to take its weights as transformers saves them."""
    model = save_random_model("llama", tmp_path / "model", head_dim=32)
    fast = "train.learning_rate=0.01", "train.warmup_steps=0", "objective.entropy_coef=0.1", "train.steps=3"
    sharded = "processes=2", "train.sharding=fsdp", f"model.finetune={finetune}", f"model.path={model}"
    cell = cell_of(ablate, "sharded", *BRIEF, *fast, *sharded, "engine=vllm")
    assert max(gaps(cell)) < GAP
    assert read_jsonl(cell / "metrics.jsonl")[-1]["kl"] > 10 * GAP


DENSE = [family for family in FAMILIES if family != "qwen3_moe"]


# With the other tests, these cover every model type that engine=auto gives to vLLM.
@pytest.mark.parametrize(
    ("family", "finetune"),
    [
        *((family, "lora") for family in (*DENSE, "qwen3", "mistral", "gemma3_text", "gemma4_text", "qwen3_5_text")),
        ("gemma4 with tied values", "lora"),
        *((family, "full") for family in DENSE),
        *(pytest.param("qwen3_moe", finetune, marks=NEEDS_GPU_KERNELS) for finetune in ("lora", "full")),
    ],
)
def test_a_family_trains_through_vllm_with_the_trainers_policy(ablate, tmp_path, family, finetune):
    changes = {"qwen3": {"head_dim": 32}, "gemma4 with tied values": TIED_VALUES}.get(family, {})
    model = save_random_model(family.split()[0], tmp_path / "model", **changes)
    fast = "train.learning_rate=0.01", "train.steps=3", f"model.finetune={finetune}"
    dtype, gap = ("bfloat16", 0.2) if family.startswith("qwen3_5") else ("auto", GAP)  # vLLM has no other for it
    cell = cell_of(ablate, "family", f"model.path={model}", *RANDOM_CELL, *fast, f"model.dtype={dtype}", "engine=vllm")
    assert (largest := max(gaps(cell))) < gap
    assert read_jsonl(cell / "metrics.jsonl")[-1]["kl"] > max(10 * largest, 0.01)  # so stale weights would have shown


def test_a_mixture_of_experts_is_evaluated_through_vllm(ablate, tmp_path):
    untrained = f"model.path={save_random_model('qwen3_moe', tmp_path / 'model')}", *RANDOM_CELL, "objective=base"
    cells = [cell_of(ablate, engine, *untrained, f"engine={engine}") for engine in ("vllm", "native")]
    theirs, ours = ([row["response"] for row in read_jsonl(next(cell.glob("eval/*")))] for cell in cells)
    assert fmean(map(str.__eq__, theirs, ours)) >= (0.5 if ON_GPU else 1)


def test_turns_keep_their_own_limits_and_find_their_prefixes_in_a_vllm_that_stays_awake(tmp_path):
    """Each first prompt falls just short of 128 tokens, a CPU's block, so that sampled tokens complete the block."""
    folder = save_random_model("llama", tmp_path / "model", head_dim=32)
    config = ServerConfig(
        folder=str(folder),
        dtype="float32",
        end_tokens=(),
        longest=256,
        lora_rank=None,
        memory_share=0.3,
        cache_bytes=2**28 if ON_GPU else None,
        sleeps=False,
    )
    first = [Request(tuple(range(start, start + 125)), (start, 99), keeps_cache=True) for start in (1, 2, 3)]
    sampling = Sampling(0.8, 8)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        turns, cached, events = pool.submit(play_turns, config, first, sampling).result()
    model = open_model(folder)
    for request, completion in turns:
        own = score(model, [request.prompt], [completion.tokens], sampling.temperature).logprobs[0]
        assert completion.logprobs == pytest.approx(own.tolist(), abs=GAP)
        assert len(completion.tokens) == (request.max_new_tokens or 8)
    assert min(cached[6:]) >= 128
    assert events == ["sleep", "wake", *["round"] * 4, "sleep"]


@pytest.fixture(scope="module")
def runtime():
    """At rank 3, which vLLM has no slot of."""
    fast = "train.learning_rate=1e-2", "train.warmup_steps=0", "train.temperature=0.8", "model.lora.rank=3"
    with ExitStack() as stack:
        yield stack.enter_context(open_runtime(make_plan(compose("model=tiny", "engine=vllm", "eval=none", *fast))))


def sampled(runtime, seeds, sampling, stop=None):
    """Completions of one prompt, whose log-probabilities are checked against the trainer's."""
    prompt = tuple(runtime.tokenizer.pretrained.encode("1+2+3+4+5\n"))
    (group,) = runtime.engine.generate([Request(prompt, tuple(seeds), stop)], sampling)
    for completion in group:
        own = score(runtime.model, [prompt], [completion.tokens], sampling.temperature).logprobs[0]
        assert fmean(abs(a - b) for a, b in zip(completion.logprobs, own.tolist(), strict=True)) < GAP
    return group


def test_a_sample_follows_its_seed(runtime):
    """At the highest temperature that vLLM takes, where few seeds agree by chance."""
    tokens = [completion.tokens for completion in sampled(runtime, (*range(12), 0, 2**63 - 1), Sampling(2.0, 40))]
    assert tokens[0] == tokens[12]
    assert len(set(tokens)) == 13


def test_a_sample_keeps_its_end_token_or_is_cut_off_at_the_limit(runtime):
    wholes = sampled(runtime, range(12), Sampling(1.5, 48))
    shortest = min(len(whole.tokens) for whole in wholes if not whole.truncated)
    for limit in (shortest - 1, shortest):
        for whole, part in zip(wholes, sampled(runtime, range(12), Sampling(1.5, limit)), strict=True):
            assert part.tokens == whole.tokens[:limit]
            assert part.truncated == (len(whole.tokens) > limit)
            assert part.truncated == (part.tokens[-1] != 0)


def test_a_stop_string_ends_a_sample_at_its_last_token_and_changes_nothing_before(runtime):
    """The string spans two tokens, and is taken from one sample, so that others end in the other ways."""
    decode, sampling = runtime.tokenizer.decode, Sampling(2.0, 40)
    wholes = sampled(runtime, range(12), sampling)
    string = next(pair[0] for whole in wholes if (pair := re.search("[!-~]{2}", decode(whole.tokens[:-2]))))
    parts = sampled(runtime, range(12), sampling, StopStrings((string,)))
    for whole, part in zip(wholes, parts, strict=True):
        ends = [length for length in range(1, len(whole.tokens) + 1) if string in decode(whole.tokens[:length])]
        assert part.tokens == whole.tokens[: min(ends, default=None)]
        assert part.truncated == (whole.truncated and not ends)
    assert {part.tokens == whole.tokens for whole, part in zip(wholes, parts, strict=True)} == {True, False}


def test_a_stale_adapter_trips_the_guard_in_training_and_in_evaluation(runtime, monkeypatch):
    plan = runtime.plan
    steps = map(runtime.training().take_step, range(1, 13))
    assert [next(steps).metrics["logprob_gap"] < GAP for _ in range(2)] == [True, True]

    def without_the_new_adapter(self, weights):
        self.policy_version = weights.version

    monkeypatch.setattr(VllmEngine, "update_weights", without_the_new_adapter)
    with pytest.raises(AblateError, match="stale" if ON_GPU else r"At step 3, .* stale") as caught:
        list(steps)
    print(caught.value)
    encode = runtime.tokenizer.encode_prompt
    asked = [Request(encode(prompt_for(problem, plan.config.prompt)), (0,)) for problem in plan.problems[:8]]
    with pytest.raises(AblateError, match=r"In an evaluation, .* stale"):
        runtime.generate_checked(asked, Sampling(1.0, 40))


def test_the_death_of_vllm_is_reported(runtime):
    for each in psutil.Process().children():
        if "ablate.engines.vllm.server" in each.cmdline():
            each.kill()
    with pytest.raises(LostProcessError, match="vLLM's process was killed"):
        runtime.engine.generate([Request((5,), (0,))], Sampling(1.0, 2))
