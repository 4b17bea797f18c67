"""The fast path's pages, its scheduler and its guesses, none of which may change a sample."""

import random
from itertools import chain

import pytest
import torch

from ablate.engines import continuous, scheduler
from ablate.engines.drafts import Lookup, share_out
from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.internals.of_torch import onednn_has_bf16
from ablate.models.fused import cpu, decoding, kv_cache, pages
from ablate.models.fused.paged_attention import PagedAttention, _products_in_fp32
from ablate.models.logprobs import score
from ablate.tasks.stops import StopStrings
from tests.engines.test_native import END_TOKENS, PREFIX, passes_of, prompts
from tests.support import compose, open_model, slow
from tests.training.batches import make_trainer


@pytest.fixture
def model(random_models):
    return open_model(random_models["qwen2"])


def vary_the_engine(monkeypatch, rng):
    """Give the engine's constants values under which a small random model meets all of its branches."""
    monkeypatch.setattr(pages, "PAGE_TOKENS", rng.choice([1, 3, 8]))
    monkeypatch.setattr(scheduler, "EXPECTED_TOKENS", rng.choice([1, 256]))
    monkeypatch.setitem(kv_cache.CALL_COST, "cpu", rng.choice([1, 2**18]))
    monkeypatch.setitem(kv_cache.SMALL_CACHE, "cpu", rng.choice([0, 0, 2**13, 2**30]))
    monkeypatch.setitem(kv_cache.LARGEST_COPY, "cpu", rng.choice([2**11, 2**30]))
    monkeypatch.setitem(continuous.PREFILL_TOKENS, "cpu", rng.choice([10, 40, 1024]))
    if rng.random() < 0.6:
        guess_like_a_wide_model(monkeypatch)


def guess_like_a_wide_model(monkeypatch):
    monkeypatch.setattr(cpu, "NARROW", 0)
    monkeypatch.setattr(cpu, "prefers_onednn", lambda: False)


def assert_same_samples(groups, expected_groups):
    for ours, expected in zip(chain(*groups), chain(*expected_groups), strict=True):
        assert ours.tokens == expected.tokens
        assert ours.truncated == expected.truncated
        assert ours.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


@pytest.mark.parametrize("seed", [*range(12), *map(slow, range(12, 120))])
def test_the_fast_path_samples_what_the_plain_one_does(random_models, monkeypatch, seed):
    rng = random.Random(seed)
    vary_the_engine(monkeypatch, rng)
    architecture, prefix = rng.choice(["qwen2", "llama", "qwen3"]), rng.choice([(), PREFIX])
    model = make_trainer(random_models[architecture], compose("model.lora.rank=4", "model.lora.alpha=8")).model
    requests = [Request(prefix + prompt, tuple(range(i, 2 * i % 5 + i + 1))) for i, prompt in enumerate(prompts(8))]
    sampling = Sampling(rng.choice([0, 0.1, 0.9]), 24)  # the colder, the more a row repeats itself
    fast = NativeEngine(model, END_TOKENS, [1, 150, 400, 10**6][seed % 4]).generate(requests, sampling)
    assert_same_samples(fast, NativeEngine(model, END_TOKENS, 10**6, fast=False).generate(requests, sampling))


def test_no_token_is_computed_twice_and_freed_pages_are_refilled(model, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_TOKENS", 15)  # so a group takes one page for its prompt, and two for each row
    shapes, finished = passes_of(model), []
    requests = [Request(prompt, (i, 100 + i)) for i, prompt in enumerate(prompts(30))]
    groups = NativeEngine(model, END_TOKENS, 20 * 15).generate(requests, Sampling(1.0, 30), finished.append)
    lengths = [len(completion.tokens) for completion in chain(*groups)]
    assert sum(count for (count,) in shapes) == sum(map(len, prompts(30))) + sum(lengths) - 60
    assert sum(lengths) / 8 <= len(shapes) <= sum(lengths) / 6 + 30  # 6 to 8 rows are busy until the last has begun
    assert sum(finished) == 60


def test_a_generous_limit_takes_neither_more_passes_nor_more_memory(model, caches, monkeypatch):
    monkeypatch.setattr(scheduler, "EXPECTED_TOKENS", 100)
    requests = [Request(prompt, (i,)) for i, prompt in enumerate(prompts(20))]
    tight = NativeEngine(model, END_TOKENS, 3000).generate(requests, Sampling(1.0, 100))
    touched = caches.touched.copy()
    caches.touched.clear()
    assert NativeEngine(model, END_TOKENS, 3000).generate(requests, Sampling(1.0, 2048)) == tight
    assert caches.touched == touched


def test_rows_that_outgrow_the_cache_wait_and_end_as_they_would_have(model, caches, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_TOKENS", 4)
    monkeypatch.setattr(scheduler, "EXPECTED_TOKENS", 1)
    requests, sampling = [Request(PREFIX + prompt, (i, 9)) for i, prompt in enumerate(prompts(4))], Sampling(1.0, 30)
    expected = NativeEngine(model, (), 10**6, fast=False).generate(requests, sampling)
    shapes = passes_of(model)
    assert_same_samples(NativeEngine(model, (), 160).generate(requests, sampling), expected)
    assert max(caches.tokens) == 160
    assert sum(count for (count,) in shapes) > len(PREFIX) + sum(map(len, prompts(4))) + 8 * 29


def test_a_shared_prefix_and_a_groups_prompt_are_stored_once_and_read_once(model, caches, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_TOKENS", 10)
    monkeypatch.setitem(kv_cache.SMALL_CACHE, "cpu", 0)
    requests = [Request(PREFIX * 5 + (i,) * 20, tuple(range(8))) for i in range(3)]
    NativeEngine(model, (), 10**6).generate(requests, Sampling(1.0, 5))
    assert max(caches.touched) == 100 + 3 * 20 + 24 * 10
    (attention,) = caches.indices[-1].attentions
    assert isinstance(attention, PagedAttention)
    assert [tuple(tier.readers.shape) for tier in attention.tiers] == [(24, 1), (3 * 2, 8), (10, 24)]


def test_a_row_that_repeats_itself_takes_few_passes(model, monkeypatch):
    guess_like_a_wide_model(monkeypatch)
    requests, sampling = [Request(prompt, (0,)) for prompt in prompts(3)], Sampling(0, 60)
    model.model.embed_tokens.weight.data *= 100  # the last token then decides the next, so every row ends in a loop
    expected = NativeEngine(model, (), 10**6, fast=False).generate(requests, sampling)
    shapes = passes_of(model)
    assert_same_samples(NativeEngine(model, (), 10**6).generate(requests, sampling), expected)
    assert len(shapes) < 45


@pytest.mark.parametrize("ending", ["an end token", "a stop string", "the limit"])
def test_a_row_ends_in_the_middle_of_right_guesses(model, monkeypatch, ending):
    def decode(tokens):
        return "".join(f"<{token}>" for token in tokens)

    guess_like_a_wide_model(monkeypatch)
    ((whole,),) = NativeEngine(model, (), 999, fast=False).generate([Request((1, 2), (0,))], Sampling(1.0, 20))
    monkeypatch.setattr(Lookup, "matched", property(lambda _: 99, lambda *_: None), raising=False)
    monkeypatch.setattr(Lookup, "append", lambda lookup, token: lookup._text.append(token))
    monkeypatch.setattr(Lookup, "guess", lambda lookup, count: whole.tokens[len(lookup._text) - 2 :][:count])
    last = whole.tokens[4]
    request = Request(
        prompt=(1, 2),
        seeds=(0,),
        stop=StopStrings((f"<{last}>",)) if ending == "a stop string" else None,
        max_new_tokens=5 if ending == "the limit" else None,
    )
    shapes = passes_of(model)
    engine = NativeEngine(model, (last,) if ending == "an end token" else (), 999, decode=decode)
    ((part,),) = engine.generate([request], Sampling(1.0, 20))
    assert part.tokens == whole.tokens[:5]
    assert part.truncated == (ending == "the limit")
    assert len(shapes) == 2


def test_a_lookup_continues_what_followed_the_last_two_tokens_before():
    lookup = Lookup([1, 2, 3, 4, 9, 1])
    assert lookup.matched == 0
    lookup.append(2)
    assert lookup.guess(7) == [3, 4, 9, 1, 2, 3, 4]
    lookup.append(3)
    assert lookup.matched == 3
    lookup.append(7)
    assert lookup.matched == 0


def test_free_rows_go_to_the_likeliest_guesses_and_a_full_pass_takes_only_likely_ones():
    assert share_out([0, 2, 9], [9, 9, 9], free_rows=8, multiple=4, most_rows=99) == [0, 1, 4]
    assert share_out([2, 2, 500, 500], [9, 9, 9, 1], free_rows=1, multiple=1, most_rows=99) == [0, 0, 7, 1]
    assert sum(share_out([500] * 4, [9] * 4, free_rows=1, multiple=1, most_rows=10)) == 6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_large_attention_scores_are_not_rounded_to_16_bits(dtype):
    queries, keys = (4 + torch.randn(2, 6, 64, 64, generator=torch.Generator().manual_seed(0))).to(dtype)
    exact = queries[:, :3].double() @ keys.double().mT  # about 1,000, where bf16 has steps of 4 to 8
    assert (_products_in_fp32(queries[:, :3], keys.mT) - exact).abs().max() < 0.02


def test_paged_attention_in_bf16_is_as_close_to_fp32_as_the_plain_path(random_models, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_TOKENS", 4)
    monkeypatch.setitem(kv_cache.SMALL_CACHE, "cpu", 0)
    model, errors = open_model(random_models["qwen2"]).bfloat16(), []
    exact = open_model(random_models["qwen2"]).bfloat16().float()
    requests = [Request(PREFIX + prompt, (i, 99)) for i, prompt in enumerate(prompts(6))]
    for fast in (True, False):
        groups = NativeEngine(model, (), 10**6, fast).generate(requests, Sampling(1.0, 12))
        completions = list(chain(*groups))
        asked = [request.prompt for request in requests for _ in request.seeds]
        expected = score(exact, asked, [completion.tokens for completion in completions], temperature=1.0).logprobs
        errors.append((torch.tensor([completion.logprobs for completion in completions]) - expected).abs().mean())
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("targets", ["[q_proj,k_proj,v_proj,o_proj,down_proj]", "[q_proj]", "[v_proj,up_proj]"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_packed_weights_give_the_trainers_logprobs(random_models, monkeypatch, dtype, targets):
    if dtype == torch.bfloat16 and not onednn_has_bf16():
        pytest.skip("oneDNN has no bf16 on this CPU")
    monkeypatch.setattr(decoding, "packs_weights", lambda *_: True)
    config = compose("model.lora.rank=4", "model.lora.alpha=32", f"model.lora.targets={targets}")
    trainer = make_trainer(random_models["qwen2"], config, dtype=dtype)
    asked = prompts(6)
    groups = NativeEngine(trainer.model, (), 10**6).generate([Request(p, (1,)) for p in asked], Sampling(1.0, 12))
    sampled, tokens = torch.tensor([each.logprobs for (each,) in groups]), [each.tokens for (each,) in groups]
    error = (sampled - score(trainer.model, asked, tokens, temperature=1.0).logprobs).abs().mean()
    with trainer.trainable.peft.disable_adapter():
        without_adapter = (sampled - score(trainer.model, asked, tokens, temperature=1.0).logprobs).abs().mean()
    assert error < (1e-5 if dtype == torch.float32 else without_adapter / 3)
