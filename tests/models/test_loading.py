"""The model that is loaded is the one that was asked for, and one that cannot train is refused before any work."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablate.cell.planning import make_plan
from ablate.models.loading import load_model, load_tokenizer, local_folder
from ablate.models.source import resolve
from ablate.models.weight_checks import check_weights
from ablate.store.model_revisions import first_release_revisions
from ablate.sweep import preflight
from ablate.system.errors import AblateError
from ablate.system.files import file_sha256, json_sha256, read_jsonl
from tests.commands.test_download import hub_of
from tests.support import BRIEF, compose, open_model, serving

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def base(random_models, tmp_path, monkeypatch):
    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(random_models["llama"], tmp_path / "base")


def save_adapter(base, folder):
    """Save an adapter that changes the model, and return the weights of PEFT's own merge."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(folder)
    return model.merge_and_unload().state_dict()


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def drop_weight(file, part):
    save_file({name: tensor for name, tensor in load_file(file).items() if part not in name}, file, {"format": "pt"})


def check(folder, *overrides):
    preflight.check([make_plan(compose(*BRIEF, f"model.path={folder}", "wandb.mode=disabled", *overrides))])


@pytest.mark.parametrize("place", ["base", "alone"])
def test_an_adapter_is_merged_for_the_trainer_and_in_the_folder_that_vllm_reads(base, tmp_path, place):
    expected = save_adapter(base, tmp_path / place)
    source = resolve(str(tmp_path / place), None)
    check_weights(source)
    model, folder = load_model(source, torch.float32), local_folder(source, weights=True)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert torch.equal(load_file(folder / "model.safetensors")[UP], expected[UP])
    assert not list(folder.glob("adapter*"))
    assert load_tokenizer(source).end_tokens == (0,)


def test_every_objective_and_the_export_start_from_the_merged_weights(base, ablate, command, tmp_path):
    expected = save_adapter(base, base)
    settings = f"model.path={base}", "train.learning_rate=1e-12", "train.steps=1", "eval=toy_greedy", "eval.limit=2"
    for variant in ("objective=base", "objective=sft", "objective=sft model.finetune=full"):
        outcome = ablate(*BRIEF, *settings, *variant.split())
        assert outcome.code == 0, outcome.err
    answers = [[row["response"] for row in read_jsonl(next(cell.glob("eval/*")))] for cell in outcome.cells]
    assert answers == [answers[0]] * 3
    for index, cell in enumerate(outcome.cells[1:]):
        assert command("export", str(cell), "--out", f"out{index}").code == 0
        torch.testing.assert_close(load_file(tmp_path / f"out{index}" / "model.safetensors")[UP], expected[UP])


def test_only_a_folder_with_an_adapter_has_another_hash_than_that_of_its_files(base):
    def hash_of_files():
        return json_sha256({file.name: file_sha256(file) for file in base.iterdir() if file.suffix != ".md"})

    assert resolve(str(base), None).revision == hash_of_files()
    save_adapter(base, base)
    assert resolve(str(base), None).revision != hash_of_files()
    (base / "notes.txt").write_text("The first release hashed this too.")
    assert first_release_revisions(resolve(str(base), None)) == []


def test_the_hash_of_an_adapter_covers_its_base(base, tmp_path):
    save_adapter(base, tmp_path / "alone")
    before = resolve(str(tmp_path / "alone"), None).revision
    edit_json(base / "config.json", rms_norm_eps=0.1)
    assert resolve(str(tmp_path / "alone"), None).revision != before


def test_an_adapter_on_the_hub_is_merged(base, tmp_path, hub_at):
    expected = save_adapter(base, tmp_path / "alone")
    with serving(hub_of(tmp_path / "alone")) as address:
        hub_at(address, token="mine")
        source = resolve("own/gated", None)
    assert torch.equal(load_model(source, torch.float32).state_dict()[UP], expected[UP])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"base_model_name_or_path": "/no/such/base"}, "Set base_model_name_or_path"),
        ({"r": 3}, "size mismatch"),
        ({"target_modules": ["q_proj"]}, "does not fit its base model"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(base, tmp_path, changes, words):
    save_adapter(base, tmp_path / "alone")
    edit_json(tmp_path / "alone" / "adapter_config.json", **changes)
    with pytest.raises(AblateError, match=words):
        check(tmp_path / "alone")


def test_an_incomplete_adapter_is_refused(base):
    save_adapter(base, base)
    drop_weight(base / "adapter_model.safetensors", "up_proj.lora_B")
    with pytest.raises(AblateError, match=r"only one of them has .*up_proj\.lora_B"):
        check(base)
    (base / "adapter_config.json").unlink()
    with pytest.raises(AblateError, match="part of an adapter"):
        check(base)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, r"quantised checkpoint \(gptq\)"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, r"quantised checkpoint \(mxfp4\)"),
        ({"quantization_config": {"load_in_4bit": True}}, "quantised checkpoint, "),
        ({"quantization": {"bits": 4}}, "quantised checkpoint, "),
        ({"num_hidden_layers": 3}, r"lacks weights, such as model\.layers\.2"),
        ({"vocab_size": 300}, "do not fit its config.json"),
    ],
)
def test_a_checkpoint_that_cannot_train_is_refused_by_the_checks(base, changes, words):
    edit_json(base / "config.json", **changes)
    with pytest.raises(AblateError, match=words):
        check(base, "objective=base")


def test_missing_weights_are_found_on_the_hub_before_they_are_fetched(base, hub_at):
    drop_weight(base / "model.safetensors", "lm_head")
    with serving(hub_of(base)) as address:
        hub_at(address, token="mine")
        with pytest.raises(AblateError, match=r"lacks weights, such as lm_head\.weight"):
            check("own/gated")
    with pytest.raises(AblateError, match=r"lacks weights, such as lm_head\.weight"):
        open_model(base)


@pytest.mark.parametrize(("column", "objective"), [("solution", "sft"), ("question", "grpo")])
def test_a_token_without_an_embedding_is_refused_where_any_problem_needs_it(base, tmp_path, column, objective):
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<calc>"])
    tokenizer.save_pretrained(base)
    check(base, f"objective={objective}")
    rows = [{"question": f"{number}+1", "answer": number + 1, "solution": "Add the one."} for number in range(5)]
    rows[3][column] += "<calc>"
    (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(AblateError, match=r"'<calc>' is needed, but has no embedding.*resize_token_embeddings"):
        check(base, f"objective={objective}", "data=file", f"data.path={file}")
