"""What the host asks of a GPU, for 24 layers with LoRA. A small model's step takes as long as these launches do."""

from dataclasses import replace

import pytest
import torch

from ablate.engines.interface import Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.models.fused import kv_cache
from ablate.models.tiny import byte_tokenizer
from benchmarks.architectures import saved
from tests.support import compose
from tests.training.batches import backward, make_groups, make_trainer, updates_of


@pytest.fixture(scope="module")
def narrow_qwen(tmp_path_factory):
    """Qwen2.5-0.5B's depth, heads and vocabulary, which are all that the counts depend on."""
    return saved(
        "qwen05", byte_tokenizer(), tmp_path_factory.mktemp("qwen") / "it", hidden_size=28, intermediate_size=8
    )


@pytest.fixture
def trainer(narrow_qwen, gpu):
    return make_trainer(
        narrow_qwen, compose("model.lora.rank=2", "train.micro_batch_tokens=1"), device="cuda", dtype=torch.bfloat16
    )


def added(counts, work, less, more):
    """Return the operations and the syncs that `work(more)` has beyond those of `work(less)`."""
    totals = []
    for amount in (less, more):
        counts.clear()
        work(amount)
        totals.append((counts.operations.copy(), counts.syncs.copy()))
    return [after - before for before, after in zip(*totals, strict=True)]


@pytest.mark.parametrize(("small_cache", "budget"), [(2**27, 620), (0, 1280)], ids=["gathered", "paged"])
def test_a_decoded_token_keeps_to_its_budget(trainer, gpu, monkeypatch, small_cache, budget):
    monkeypatch.setitem(kv_cache.SMALL_CACHE, "cuda", small_cache)
    engine, requests = NativeEngine(trainer.model, (), 999, True), [Request((1, 2, 3), (0, 1)), Request((4, 5), (2, 3))]
    operations, syncs = added(gpu, lambda tokens: engine.generate(requests, Sampling(1.0, tokens)), 2, 3)
    print(operations.total(), "operations and", syncs.total(), "syncs")
    assert 24 < operations.total() <= budget, operations
    assert 0 < syncs.total() <= 2, syncs


def test_a_training_micro_batch_keeps_to_its_budget(trainer, gpu):
    """Each sample is a micro-batch here. What an update does only once, such as casting the adapter, is left out."""
    (minibatch,) = updates_of(trainer, [group[:1] for group in make_groups(compose(), [[0.0, 1.0]] * 2)])
    backward(trainer, minibatch)
    shorter, longer = (replace(minibatch, samples=minibatch.samples[:count]) for count in (1, 2))
    operations, syncs = added(gpu, lambda each: backward(trainer, each), shorter, longer)
    print(operations.total(), "operations and", syncs.total(), "syncs")
    assert 24 < operations.total() <= 3200, operations
    assert syncs.total() <= 8, syncs
