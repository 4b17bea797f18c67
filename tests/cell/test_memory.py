"""A cell's memory in each phase of a step, for models of their true size. The GPU is a stand-in."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig

from ablate.cell import placement as placing
from ablate.cell.footprint import VLLM_ASLEEP, Footprint
from ablate.cell.memory import plan_memory
from ablate.cell.planning import make_plan
from ablate.config.stages import with_values
from ablate.engines import choice
from ablate.engines.vllm.engine import cache_bytes, most_sequences
from ablate.models.device import Hardware
from ablate.models.loading import skeleton
from ablate.sweep.costs import host_memory
from ablate.sweep.costs.estimates import check_fit, estimate
from ablate.system.errors import AblateError
from ablate.system.files import read_jsonl
from ablate.training import micro_batches
from benchmarks.architectures import config_of
from tests.gpu.stand_in import stand_in_gpu
from tests.support import RANDOM_CELL, compose, save_without_weights

SEVEN_B = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
CARDS = {"T4": (15e9, 7), "4090": (24e9, 8), "A100": (40e9, 8), "H100": (80e9, 9), "H200": (141e9, 9)}
MODELS = ("qwen05", "qwen15", "llama1b", "qwen7b", "gemma3_text", "qwen3_5_text", "qwen3_moe")


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """The paper's step for each model. Planning reads no weights."""
    found = {}
    for name in MODELS:
        if name.endswith(("_text", "_moe")):  # transformers' default sizes are those of real models
            config = AutoConfig.for_model(name, eos_token_id=0, bos_token_id=None)
        else:
            config = config_of("qwen15", **SEVEN_B) if name == "qwen7b" else config_of(name)
        folder = tmp_path_factory.mktemp(name)
        save_without_weights(config, folder)
        plan = make_plan(
            compose(f"model.path={folder}", "data=toy", "data.size=48", "eval=toy_greedy", "eval.limit=300")
        )
        found[name] = replace(plan, config=replace(plan.config, train=replace(plan.config.train, steps=2)))
    return found


def changed(plan, cells_per_gpu=1, engine="auto", **model):
    config = plan.config
    parts = {"model": replace(config.model, **model), "engine": replace(config.engine, name=engine)}
    return replace(plan, config=replace(config, cells_per_gpu=cells_per_gpu, **parts))


def on_card(patch, card):
    size, capability = CARDS[card]
    hardware = Hardware(torch.device("cuda", 0), size, (capability, 5), has_bf16=capability >= 8)
    patch.setattr(placing, "choose_device", lambda *_: hardware.device)
    patch.setattr(Hardware, "of", lambda _: hardware)
    patch.setattr(choice, "find_spec", lambda _: True)
    return size


def least_memory(plan, placement, memory):
    """Return what the cell takes with one sequence in its cache and one sample in its pass, worked out by itself."""
    model, itemsize = skeleton(plan.model), placement.dtype.itemsize
    weights, trainable = itemsize * model.num_parameters(), memory.footprint.trainable
    is_full = plan.config.model.finetune == "full"
    held = 1e9 + 12 * trainable + (weights if not (is_full and itemsize == 4) else 0) + (weights if is_full else 0)
    if placement.engine == "native":
        return held + 4 * trainable
    vllm = 2.5e9 + weights
    return held + max(vllm, 4 * trainable + (2.5e9 if plan.config.cells_per_gpu == 1 else vllm))


@settings(max_examples=200)
@given(
    model=st.sampled_from(MODELS),
    card=st.sampled_from(list(CARDS)),
    dtype=st.sampled_from(["auto", "float16", "float32"]),
    finetune=st.sampled_from(["lora", "full"]),
    cells=st.integers(1, 4),
    engine=st.sampled_from(["auto", "native", "vllm"]),
)
def test_a_plan_fits_its_card_or_is_refused_because_nothing_smaller_would(
    plans, model, card, dtype, finetune, cells, engine
):
    plan = changed(plans[model], cells, engine, dtype=dtype, finetune=finetune)
    with pytest.MonkeyPatch.context() as patch:
        share = on_card(patch, card) / cells
        try:
            placement = placing.place(plan)
        except AblateError:
            assert engine == "vllm"  # which cannot run this precision
            return
        memory = plan_memory(plan, placement)
        try:
            check_fit(plan)
        except AblateError:
            unavoidable = 1.5e9 * placement.dtype.itemsize  # for one sequence, one sample, and the merged weights
            assert least_memory(plan, placement, memory) + unavoidable > share
            assert engine != "auto" or placement.engine == "native"
            return
    assert least_memory(plan, placement, memory) <= memory.peak <= share
    assert not (memory.sleeps and cells > 1)
    held = memory.footprint
    assert held.resident + memory.vllm <= share
    assert (
        held.resident + held.in_update + memory.update.activations + (VLLM_ASLEEP if memory.sleeps else memory.vllm)
        <= share
    )


def test_full_fine_tuning_of_the_papers_largest_model_fits_40_gb_with_a_smaller_cache(plans, monkeypatch):
    size, plan = on_card(monkeypatch, "A100"), changed(plans["qwen15"], finetune="full")
    memory = plan_memory(plan, placing.place(plan))
    assert memory.sleeps
    assert memory.cache_tokens > 100_000
    assert memory.peak <= 0.9 * size


def test_auto_does_without_vllm_where_its_copy_of_the_model_would_not_fit(plans, monkeypatch):
    on_card(monkeypatch, "4090")
    assert "no room for vLLM's copy" in placing.place(plans["qwen7b"]).why_not_vllm
    check_fit(plans["qwen7b"])
    with pytest.raises(AblateError, match="Use engine=native"):
        check_fit(changed(plans["qwen7b"], engine="vllm"))
    with pytest.raises(AblateError, match="Drop cells_per_gpu"):
        check_fit(changed(plans["qwen7b"], cells_per_gpu=2))


@pytest.mark.parametrize(
    ("section", "change", "reason"),
    [
        ("eval", {"max_new_tokens": 100_000}, "no room for vLLM's copy"),
        ("train", {"temperature": 2.5}, "train.temperature is 2.5"),
        ("eval", {"temperature": 0.002}, "eval.temperature is 0.002"),
    ],
)
def test_auto_does_without_vllm_where_it_could_not_sample_as_asked(plans, monkeypatch, section, change, reason):
    on_card(monkeypatch, "A100")
    plan = changed(plans["qwen7b"], lora=replace(plans["qwen7b"].config.model.lora, rank=8))
    assert placing.place(plan).engine == "vllm"
    config = replace(plan.config, **{section: replace(getattr(plan.config, section), **change)})
    assert reason in placing.place(replace(plan, config=config)).why_not_vllm
    assert replace(plan, config=config).engine_needs != plan.engine_needs


def test_the_hosts_memory_covers_the_merge_of_an_adapter_that_is_given_as_the_model(plans, monkeypatch):
    monkeypatch.setattr(host_memory, "holds_adapter", lambda _: True)
    plan = plans["qwen7b"]
    assert estimate(plan, this_machine=False).host_memory > 6e9 + 4 * skeleton(plan.model).num_parameters()


def test_vllm_takes_no_more_sequences_than_its_cache_has_states_for(plans):
    hybrid = skeleton(plans["qwen3_5_text"].model)
    state = 4 * 24 * 32 * 128 * 128
    assert most_sequences(hybrid, 20_000) * state <= cache_bytes(hybrid, 20_000) < 256 * state
    assert most_sequences(skeleton(plans["qwen05"].model), 20_000) == 256


def test_the_hosts_memory_covers_a_checkpoint(plans):
    small, large = (
        estimate(changed(plans[name], finetune="full"), this_machine=False) for name in ("qwen05", "qwen7b")
    )
    assert small.host_memory < 24e9
    assert 12 * large.trainable < large.host_memory < 16 * large.trainable


@pytest.mark.slow
def test_a_cell_on_a_crowded_card_takes_the_micro_batches_that_its_plan_chose(ablate, random_models, monkeypatch):
    budgets, split = set(), micro_batches.split
    monkeypatch.setattr(
        micro_batches, "split", lambda samples, budget, packed: budgets.add(budget) or split(samples, budget, packed)
    )
    with stand_in_gpu(memory=1.1e9):
        outcome = ablate(f"model.path={random_models['llama']}", *RANDOM_CELL)
    assert len(read_jsonl(outcome.cell / "metrics.jsonl")) == 2
    assert max(budgets) < 30


def test_the_plan_counts_the_optimiser_a_critic_and_a_teacher(plans):
    plan = changed(plans["qwen05"], engine="native", dtype="bfloat16")

    def held(values):
        config = with_values(plan.config, values)
        return Footprint.of(plan.model, config, Hardware(torch.device("cuda", 0), 80e9, (9, 0), True), torch.bfloat16)

    usual, critic = held({}), held({"objective.baseline": "critic"})
    teacher = held({"objective.teacher_coef": 1.0, "teacher.path": plans["qwen15"].model.path})
    assert usual.resident - held({"train.optimizer": "sgd"}).resident == 8 * usual.trainable
    assert critic.resident - usual.resident == usual.weights + 12 * usual.trainable
    assert critic.in_update == 2 * usual.in_update
    assert teacher.resident - usual.resident == pytest.approx(2 * 1.54e9, rel=0.01)


def test_the_cache_holds_all_episodes_that_wait_for_their_next_turn():
    def generating(prompts):
        settings = f"train.prompts_per_step={prompts}", "train.group_size=8", "engine.batch_tokens=100000000"
        plan = make_plan(compose("model=tiny", "env=guess", "eval=none", "device=cpu", *settings))
        return plan_memory(plan, placing.place(plan, 0)).generating

    assert generating(192) - generating(128) == generating(128) - generating(64) > 0
