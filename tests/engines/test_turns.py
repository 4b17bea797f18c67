"""Requests that continue those of the call before, as the turns of episodes do."""

import random
from dataclasses import replace

import pytest

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.engines.prefixes import match_prefixes
from ablate.models.fused import kv_cache, pages
from ablate.training.lag import LaggedWeights
from tests.engines.test_native import END_TOKENS, PREFIX, passes_of, prompts
from tests.engines.test_paging import vary_the_engine
from tests.engines.turns import continued, play
from tests.gpu.stand_in import stand_in_gpu
from tests.support import compose, open_model, slow
from tests.training.batches import make_groups, make_trainer, take_step

SAMPLING = Sampling(0.9, 8)
ADAPTER = ("model.lora.rank=4", "model.lora.alpha=8")


@pytest.fixture
def model(random_models):
    return open_model(random_models["qwen2"])


def openings(count, prefix=()):
    return [Request(prefix + prompt, (i, 50 + i, i), keeps_cache=True) for i, prompt in enumerate(prompts(count))]


def assert_alike(turns, expected_turns):
    for (request, ours), (expected_request, expected) in zip(turns, expected_turns, strict=True):
        assert request == expected_request
        assert ours.tokens == expected.tokens
        assert ours.truncated == expected.truncated
        assert ours.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


@pytest.mark.parametrize("seed", [*range(8), *map(slow, range(8, 56))])
def test_turns_on_the_fast_path_equal_those_of_the_plain_one_within_any_budget(
    random_models, monkeypatch, caches, seed
):
    rng = random.Random(seed)
    vary_the_engine(monkeypatch, rng)
    budget = [150, 300, 500, 10**6][seed % 4]
    model = open_model(random_models[rng.choice(["qwen2", "llama", "qwen3"])])
    requests = openings(5, rng.choice([(), PREFIX]))
    fast = play(NativeEngine(model, END_TOKENS, budget), requests, SAMPLING, seed)
    assert_alike(fast, play(NativeEngine(model, END_TOKENS, 10**6, fast=False), requests, SAMPLING, seed))
    assert max(caches.tokens) <= budget


@pytest.mark.parametrize("small_cache", [0, 2**27])
def test_turns_with_an_adapter_on_a_gpu_equal_the_plain_ones(random_models, monkeypatch, small_cache):
    monkeypatch.setitem(kv_cache.SMALL_CACHE, "cuda", small_cache)
    with stand_in_gpu():
        model = make_trainer(random_models["qwen2"], compose(*ADAPTER), device="cuda").model
        fast, plain = (
            play(NativeEngine(model, END_TOKENS, 999, fast), openings(2), SAMPLING) for fast in (True, False)
        )
    assert_alike(fast, plain)


def test_no_token_of_an_episode_is_computed_twice(model):
    shapes, requests = passes_of(model), openings(5)
    turns = play(NativeEngine(model, END_TOKENS, 10**6), requests, SAMPLING, forgets=0)
    sequences = [request.prompt + completion.tokens for request, completion in turns]
    later_turns = turns[15:]
    inserted = sum(
        len(request.prompt) - max(len(earlier) for earlier in sequences if request.prompt[: len(earlier)] == earlier)
        for request, _ in later_turns
    )
    sampled = sum(len(completion.tokens) for _, completion in turns)
    assert len(later_turns) > 15
    assert sum(count for (count,) in shapes) == sum(map(len, prompts(5))) + inserted + sampled - 15


def test_a_budget_for_some_of_the_episodes_still_saves_their_prefixes(model, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_TOKENS", 4)
    shapes, computed = passes_of(model), []
    for keeps_cache in (True, False):
        engine = NativeEngine(model, END_TOKENS, 250)
        first = [replace(request, keeps_cache=keeps_cache) for request in openings(5)]
        second = continued(first, engine.generate(first, SAMPLING))
        shapes.clear()
        engine.generate(second, SAMPLING)
        computed.append(sum(count for (count,) in shapes))
    assert computed[0] < 0.8 * computed[1]


def test_what_came_before_an_episode_leaves_no_trace_in_its_bits(model):
    used = NativeEngine(model, END_TOKENS, 300)
    used.generate(openings(7, PREFIX), SAMPLING)
    assert play(used, openings(5), SAMPLING) == play(NativeEngine(model, END_TOKENS, 300), openings(5), SAMPLING)


@pytest.mark.parametrize("last_call", ["without requests", "without the flag"])
def test_the_cache_is_freed_after_the_last_round(model, caches, last_call):
    engine, first = NativeEngine(model, END_TOKENS, 10**6), openings(2)
    second = [replace(request, keeps_cache=False) for request in continued(first, engine.generate(first, SAMPLING))]
    assert caches.references[0]() is not None
    engine.generate(second if last_call == "without the flag" else [], SAMPLING)
    assert [reference() for reference in caches.references if reference()] == []


@pytest.mark.parametrize("change", ["an update", "a lag's swap"])
def test_new_weights_never_read_the_cache_of_the_old(random_models, change):
    config = compose(*ADAPTER, "train.rollout_lag=1")
    trainer = make_trainer(random_models["qwen2"], config)
    lag, first = LaggedWeights(trainer), openings(2)
    engine = NativeEngine(trainer.model, END_TOKENS, 10**6)

    def generate(requests):
        engine.update_weights(trainer.weights())
        return engine.generate(requests, SAMPLING)

    with lag.sampling_policy(config.train):
        second = continued(first, generate(first))
    take_step(trainer, make_groups(config), 1, learning_rate=0.01)
    if change == "a lag's swap":
        with lag.sampling_policy(config.train):
            generate(first)
    assert generate(second) == NativeEngine(trainer.model, END_TOKENS, 10**6).generate(second, SAMPLING)


def test_an_interrupted_call_leaves_no_cache(model):
    def interrupt(_):
        raise KeyboardInterrupt

    engine, first = NativeEngine(model, END_TOKENS, 10**6), openings(3)
    second = continued(first, engine.generate(first, SAMPLING))
    with pytest.raises(KeyboardInterrupt):
        engine.generate(second, SAMPLING, interrupt)
    assert engine.generate(second, SAMPLING) == NativeEngine(model, END_TOKENS, 10**6).generate(second, SAMPLING)


def test_each_prefix_goes_to_one_request_that_extends_it_and_the_longest_wins():
    prefixes = [(1,), (1, 2), (1, 2), (7, 8), (5,), (9,)]
    asked = [(1, 3), (1, 2, 3), (7, 8), (1, 2, 3), (1, 2, 4), (6, 5)]
    requests = [*(Request(prompt, (0,)) for prompt in asked), Request((9, 9), (0, 1))]
    assert match_prefixes(prefixes, requests) == {1: 1, 3: 2, 4: 0}
