import random
import re
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import pytest
import torch
from transformers import TopPLogitsWarper

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.engines.sampling import sample_tokens
from ablate.models.fused import cpu, projection
from ablate.models.fused.attention import causal_attention
from ablate.models.logprobs import score
from ablate.system.errors import NotFiniteError
from ablate.tasks.stops import StopStrings
from tests.support import compose, open_model
from tests.training.batches import make_trainer

END_TOKENS = tuple(range(0, 257, 16))  # many, so that random weights end at different times
PREFIX = tuple(range(30, 50))


def prompts(count):
    rng = random.Random(0)
    return [tuple(rng.randrange(257) for _ in range(rng.randint(1, 15))) for _ in range(count)]


def tokens_of(groups):
    return [[completion.tokens for completion in group] for group in groups]


@pytest.fixture
def model(random_models):
    return open_model(random_models["qwen2"])


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["qwen2", "llama", "gpt2", "gemma2"])
def test_greedy_output_equals_that_of_generate(random_models, architecture):
    policy = make_trainer(random_models[architecture], compose("model.lora.rank=4", "model.lora.alpha=8")).trainable
    engine = NativeEngine(policy.model, END_TOKENS, batch_tokens=300)
    groups = engine.generate([Request(prompt, (0,)) for prompt in prompts(24)], Sampling(0.0, 16))
    for prompt, (completion,) in zip(prompts(24), groups, strict=True):
        ids = torch.tensor([prompt])
        expected = policy.peft.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=16,
            eos_token_id=list(END_TOKENS),
            pad_token_id=0,
        )[0, len(prompt) :].tolist()
        assert list(completion.tokens) == expected
        assert completion.truncated == (expected[-1] not in END_TOKENS)
    assert {completion.truncated for (completion,) in groups} == {True, False}


def test_a_sample_depends_on_its_seed_and_not_on_its_neighbours(model):
    requests = [Request(prompt, (index, 100 + index, index)) for index, prompt in enumerate(prompts(6))]
    together = tokens_of(NativeEngine(model, END_TOKENS, 10**6).generate(requests, Sampling(1.0, 20)))
    apart = tokens_of(NativeEngine(model, END_TOKENS, 1).generate(requests[::-1], Sampling(1.0, 20)))
    assert together == apart[::-1]
    assert all(first == third != second for first, second, third in together)


def test_samples_follow_the_full_distribution_whatever_the_generation_config_says(model):
    model.generation_config.update(do_sample=True, top_k=2, top_p=0.5, repetition_penalty=2.0, temperature=0.1)
    prompt, n = (3, 4, 5), 8000
    (group,) = NativeEngine(model, (0,), 10**6).generate([Request(prompt, tuple(range(n)))], Sampling(1.5, 1))
    seen = torch.bincount(torch.tensor([completion.tokens[0] for completion in group]), minlength=257)
    expected = n * (model(input_ids=torch.tensor([prompt])).logits[0, -1] / 1.5).softmax(dim=0)
    chi_square = ((seen - expected) ** 2 / expected).sum()
    assert chi_square < 256 + 4 * (2 * 256) ** 0.5  # its mean plus four standard deviations


def test_the_samplers_logprobs_are_the_trainers(model):
    groups = NativeEngine(model, END_TOKENS, 10**6).generate(
        [Request(p, (1, 2)) for p in prompts(4)], Sampling(0.7, 20)
    )
    for prompt, group in zip(prompts(4), groups, strict=True):
        for completion in group:
            expected = score(model, [prompt], [completion.tokens], temperature=0.7).logprobs[0]
            assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def passes_of(model):
    shapes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape)))
    return shapes


@pytest.mark.parametrize(("rank", "copied"), [(1, False), (8, True)])
def test_a_large_adapter_is_merged_in_a_copy_that_samples_alike(random_models, monkeypatch, rank, copied):
    monkeypatch.setattr(projection, "SMALL_LAYER", 0)
    model = make_trainer(random_models["qwen2"], compose(f"model.lora.rank={rank}", "model.lora.alpha=8")).model
    before, mlp = deepcopy(model.state_dict()), model.model.layers[0].mlp
    requests, sampling = [Request(prompt, (1, 2)) for prompt in prompts(6)], Sampling(1.0, 20)
    fast, plain = (NativeEngine(model, END_TOKENS, 10**6, x).generate(requests, sampling) for x in (True, False))
    assert tokens_of(fast) == tokens_of(plain)
    assert all(before[name].equal(now) for name, now in model.state_dict().items())
    assert (projection.merged(mlp.gate_proj, mlp.up_proj).differentiated_parameters() == []) == copied


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_idle_rows_fill_a_wide_models_pass_and_change_no_sample(random_models, monkeypatch, architecture):
    monkeypatch.setattr(cpu, "NARROW", 0)
    monkeypatch.setattr(cpu, "prefers_onednn", lambda: False)
    model = make_trainer(random_models[architecture], compose("model.lora.rank=4")).model
    requests, sampling = [Request(prompt, (i, 50 + i, 100 + i)) for i, prompt in enumerate(prompts(7))], Sampling(1, 30)
    plain = NativeEngine(model, END_TOKENS, 10**6, fast=False).generate(requests, sampling)
    shapes = passes_of(model)
    fast = NativeEngine(model, END_TOKENS, 10**6).generate(requests, sampling)
    assert {count for (count,) in shapes[1:]} - {1} == {16, 32}
    for ours, expected in zip(chain(*fast), chain(*plain), strict=True):
        assert (ours.tokens, ours.logprobs) == (expected.tokens, pytest.approx(expected.logprobs, abs=1e-4))


@pytest.mark.parametrize("endings", [[(1, 2, 3), (4, 5), (6,)], [(1, 2), (1, 2)], [(), (1, 2)]], ids=str)
def test_the_prefix_that_all_prompts_share_is_computed_once(model, endings):
    requests, sampling = [Request(PREFIX + each, (i, 9)) for i, each in enumerate(endings)], Sampling(1.0, 1)
    expected = NativeEngine(model, END_TOKENS, 10**6, fast=False).generate(requests, sampling)
    shapes = passes_of(model)
    groups = NativeEngine(model, END_TOKENS, 10**6).generate(requests, sampling)
    ((computed,),) = shapes
    assert computed <= sum(len(request.prompt) for request in requests) - (len(requests) - 1) * (len(PREFIX) - 1)
    for ours, plain in zip(chain(*groups), chain(*expected), strict=True):
        assert (ours.tokens, ours.logprobs) == (plain.tokens, pytest.approx(plain.logprobs, abs=1e-4))


def test_the_trainer_can_attend_with_the_shapes_that_the_engine_has_just_used():
    queries, kv = torch.randn(1, 3, 2, 8, requires_grad=True), torch.randn(1, 7, 2, 2, 8)
    with torch.inference_mode():
        causal_attention(queries, kv)
    causal_attention(queries, kv).sum().backward()
    assert queries.grad.any()


def test_a_draw_falls_where_the_distribution_function_says():
    generator = torch.Generator().manual_seed(0)
    logits = 4 * torch.randn(1, 1000, generator=generator).expand(500, -1)
    logits = logits.masked_fill(torch.arange(1000) % 256 > 250, -torch.inf).masked_fill(
        torch.arange(1000) > 760, -torch.inf
    )
    draws = torch.rand(500, generator=generator, dtype=torch.float64)
    draws[:2] = torch.tensor([0, 1 - 2**-53], dtype=torch.float64)
    cumulative = (logits[0].double() / 2).softmax(dim=0).cumsum(dim=0)
    chosen, logprobs = sample_tokens(logits.T.contiguous().T, draws, temperature=2.0)
    assert chosen.tolist() == [0, 760, *torch.searchsorted(cumulative, draws[2:]).tolist()]
    assert logprobs.isfinite().all()


def test_the_plain_path_prefills_each_prompt_once_and_drops_finished_rows(model):
    shapes = passes_of(model)
    requests = [Request(prompt, tuple(range(5))) for prompt in prompts(3)]
    groups = NativeEngine(model, END_TOKENS, 10**6, fast=False).generate(requests, Sampling(1.0, 30))
    lengths = [len(completion.tokens) for group in groups for completion in group]
    assert len(set(lengths)) > 3
    assert shapes[0] == (3, max(map(len, prompts(3))))
    assert shapes[1:] == [(sum(length > done for length in lengths), 1) for done in range(1, max(lengths))]


def test_a_batch_stays_within_its_token_budget(model):
    finished = []
    requests = [Request((1,) * 10, (0, 1))] * 5
    NativeEngine(model, END_TOKENS, batch_tokens=80, fast=False).generate(requests, Sampling(1.0, 10), finished.append)
    assert finished == [4, 4, 2]


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_broken_weights_are_reported_rather_than_sampled_from(model, temperature):
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        NativeEngine(model, END_TOKENS, 100).generate([Request((1,), (0,))], Sampling(temperature, 3))


@pytest.mark.parametrize("top_p", [0.05, 0.6, 0.95])
def test_top_p_keeps_the_tokens_that_transformers_keeps(top_p):
    logits = 2 * torch.randn(1, 700, generator=torch.Generator().manual_seed(0))
    expected = TopPLogitsWarper(top_p)(None, logits / 0.7).log_softmax(dim=1)[0]
    draws = (torch.arange(20_000, dtype=torch.float64) + 0.5) / 20_000
    tokens, logprobs = sample_tokens(logits.expand(len(draws), -1).clone(), draws, 0.7, top_p)
    assert set(tokens.tolist()) == set(expected.isfinite().nonzero()[:, 0].tolist())
    assert logprobs.tolist() == pytest.approx(expected[tokens].tolist(), abs=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_a_stop_string_ends_a_completion_at_its_last_token_and_changes_nothing_before(model, fast):
    def decode(tokens):  # two characters for each token, so that a stop string may span tokens and end inside one
        return "".join("abé"[token % 3] + "xyz"[token // 3 % 3] for token in tokens)

    engine, sampling = NativeEngine(model, (), 200, fast, decode), Sampling(1.0, 8)
    free = [Request(prompt, (index, 50 + index)) for index, prompt in enumerate(prompts(12))]
    stop = StopStrings(("xa", "zé"))
    stopped = [replace(request, stop=stop if index else None) for index, request in enumerate(free)]
    wholes, parts = (list(chain(*engine.generate(requests, sampling))) for requests in (free, stopped))
    for index, (whole, part) in enumerate(zip(wholes, parts, strict=True)):
        ends = [length for length in range(1, 9) if index > 1 and re.search("xa|zé", decode(whole.tokens[:length]))]
        length = min(ends, default=8)
        assert part.tokens == whole.tokens[:length]
        assert part.logprobs == pytest.approx(whole.logprobs[:length], abs=1e-4)
        assert part.truncated == (not ends)
    assert len({len(part.tokens) for part in parts}) > 3


@pytest.mark.parametrize("fast", [True, False])
def test_a_requests_own_limit_cuts_its_completions_short_and_changes_nothing_before(model, fast):
    engine, sampling = NativeEngine(model, END_TOKENS, 150, fast), Sampling(1.0, 8)
    free = [Request(prompt, (index, 50 + index)) for index, prompt in enumerate(prompts(12))]
    limited = [replace(request, max_new_tokens=1 + index) for index, request in enumerate(free)]
    for index, groups in enumerate(
        zip(engine.generate(free, sampling), engine.generate(limited, sampling), strict=True)
    ):
        for whole, part in zip(*groups, strict=True):
            assert part.tokens == whole.tokens[: 1 + index]
            assert part.truncated == (part.tokens[-1] not in END_TOKENS)
