"""Small random models of this year's families, as text models. `make test-vllm` takes them through vLLM."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from ablate.cell.planning import make_plan
from ablate.config.schema import LoraConfig
from ablate.models.dry_run import trainable_parameters
from ablate.models.layers import kinds_of
from ablate.models.lora import Lora
from ablate.models.sizes import Sizes
from ablate.models.source import resolve
from ablate.system.files import read_jsonl
from tests.support import FAMILIES, RANDOM_CELL, compose, open_model, record, save_random_model

ATTENTION, MLP = ["q_proj", "k_proj", "v_proj", "o_proj"], ["gate_proj", "up_proj", "down_proj"]
LINEAR_ATTENTION = ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"]
KINDS = {"qwen3_5": ATTENTION + LINEAR_ATTENTION + MLP, "qwen3_moe": ATTENTION}
FROZEN = {
    "qwen3_5": ["towers"],
    "gemma3": ["towers"],
    "gemma4": ["towers", "layer embeddings"],
    "qwen3_moe": ["experts"],
}
TOKENS = torch.arange(1, 20)[None]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    saved = {family: save_random_model(family, root / family) for family in FAMILIES}
    (saved["gemma3"] / "preprocessor_config.json").write_text("{}")
    return saved


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_covers_attention_and_the_dense_mlps_of_the_language_model_and_check_lists_them(command, folders, family):
    adapter = Lora(open_model(folders[family]), LoraConfig(rank=4), seed=0).named_parameters
    layers = {name.partition(".lora_")[0] for name in adapter}
    assert set(kinds_of(layers)) == set(KINDS.get(family, ATTENTION + MLP))
    assert [name for name in layers if "vision" in name or "experts" in name] == []
    size = sum(weight.numel() for weight in adapter.values())
    assert trainable_parameters(resolve(str(folders[family]), None), 4, ()) == size

    outcome = command("check", f"model.path={folders[family]}", *RANDOM_CELL)
    assert f"Adapted: {len(layers)} layers of the kinds " in outcome.out
    identity = make_plan(compose(f"model.path={folders[family]}", *RANDOM_CELL)).identity
    assert identity.get("model.frozen") == FROZEN.get(family)


@pytest.mark.parametrize("finetune", ["lora", pytest.param("full", marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_cell_trains_evaluates_resumes_and_exports(ablate, command, folders, tripwire, tmp_path, family, finetune):
    cell = f"model.path={folders[family]}", *RANDOM_CELL, f"model.finetune={finetune}", tripwire.reward
    assert ablate(*cell, "output_dir=unbroken").code == 0
    tripwire.set(step=2, signal="SIGTERM")
    assert ablate(*cell).code == 143
    resumed = ablate(*cell)
    assert "resuming after step 1" in resumed.out
    assert record(resumed.cell) == record(tmp_path / "unbroken" / resumed.cell.name)
    steps = read_jsonl(resumed.cell / "metrics.jsonl")
    assert all(row["grad_norm"] > 0 for row in steps)
    assert max(row["logprob_gap"] for row in steps) < 1e-3

    assert command("export", str(resumed.cell), "--out", "merged", "--dtype", "float32").code == 0
    untrained = AutoModelForCausalLM.from_pretrained(folders[family])
    before = untrained(input_ids=TOKENS).logits
    if finetune == "lora":
        trained = peft.PeftModel.from_pretrained(untrained, resumed.cell / "adapter")
    else:
        trained = AutoModelForCausalLM.from_pretrained(resumed.cell / "model")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")(input_ids=TOKENS).logits
    torch.testing.assert_close(exported, trained(input_ids=TOKENS).logits, atol=2e-3, rtol=0)
    assert (exported - before).abs().max() > 0.02
    original, merged = (load_file(folder / "model.safetensors") for folder in (folders[family], tmp_path / "merged"))
    assert all(torch.equal(merged[name], original[name]) for name in merged if "vision" in name)
    assert (tmp_path / "merged/preprocessor_config.json").exists() == (family == "gemma3")


def test_the_adapter_of_a_text_part_is_refused_by_the_whole_model_and_not_loaded_empty(folders, tmp_path):
    Lora(open_model(folders["qwen3_5"]), LoraConfig(rank=2), seed=0).save_pretrained(tmp_path / "adapter", "", None)
    whole = AutoModelForImageTextToText.from_pretrained(folders["qwen3_5"])
    with pytest.raises(ValueError, match="not found in the base model"):
        peft.PeftModel.from_pretrained(whole, tmp_path / "adapter")


def test_shared_experts_are_adapted_and_the_saved_adapter_names_no_routed_one(tmp_path):
    """From the name gate_proj, PEFT would also adapt the routed experts as it loads the adapter."""
    folder = save_random_model("qwen2_moe", tmp_path / "model", num_hidden_layers=4)  # PEFT shortens long lists
    lora = Lora(open_model(folder), LoraConfig(rank=2), seed=0)
    lora.save_pretrained(tmp_path / "adapter", str(folder), None)
    loaded = peft.PeftModel.from_pretrained(open_model(folder), tmp_path / "adapter")
    names = [name.removeprefix("base_model.model.") for name, _ in loaded.named_parameters() if "lora_" in name]
    assert names == list(lora.named_parameters)
    assert any("shared_expert.gate_proj" in name for name in names)


def test_an_adapter_that_covers_routed_experts_as_earlier_cells_do_is_opened_whole(folders, tmp_path):
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules="all-linear", init_lora_weights=False)
    stored = peft.get_peft_model(open_model(folders["qwen3_moe"]), settings)
    stored.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "adapter_config.json").read_text())["target_parameters"]
    opened = Lora(open_model(folders["qwen3_moe"]), tmp_path, seed=0)
    opened.load(load_file(tmp_path / "adapter_model.safetensors"))
    expected = stored(input_ids=TOKENS).logits
    torch.testing.assert_close(opened.merged()(input_ids=TOKENS).logits, expected, atol=1e-3, rtol=0)


def test_sizes_allow_for_layers_that_differ_and_for_a_recurrent_state(folders):
    assert Sizes.of(AutoConfig.from_pretrained(folders["gemma4"])).key_width == 2 * (32 + 64) / 2
    assert Sizes.of(AutoConfig.from_pretrained(folders["qwen3_5"])).recurrent_state == 2 * 128 * 128
