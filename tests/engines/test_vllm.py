"""What can be tested without vLLM. `make test-vllm` has the real one."""

from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from ablate.engines.interface import Sampling
from ablate.engines.vllm.engine import VllmEngine, environment_for, write_adapter
from ablate.engines.vllm.narrow_heads import save_widened
from tests.gpu.stand_in import stand_in_gpu
from tests.support import TIED_VALUES, compose, open_model, save_random_model
from tests.training.batches import make_groups, make_trainer, take_step

CONFIG = ("model.lora.rank=4", "model.lora.alpha=8")


def test_a_model_with_narrow_heads_is_widened_to_the_same_function(random_models, tmp_path):
    model = open_model(random_models["qwen2"])
    trainer = make_trainer(random_models["qwen2"], compose(*CONFIG))
    trained = trainer.model
    save_widened(model, tmp_path)
    write_adapter(trained, trainer.weights().tensors, tmp_path / "adapter")
    wide = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path), tmp_path / "adapter")
    tokens = torch.arange(0, 250, 5)[None]
    assert wide.config.head_dim == 32
    torch.testing.assert_close(wide(input_ids=tokens).logits, trained(input_ids=tokens).logits, atol=1e-4, rtol=0)


def test_each_version_of_the_weights_goes_to_vllm_once(random_models, tmp_path):
    """The server is a stand-in, which notes the adapter that each call brings."""
    config, received = compose(*CONFIG), []

    def send(call):
        file = call.new_weights and f"{call.new_weights}/adapter_model.safetensors"
        received.append(file and sum(each.abs().sum().item() for each in load_file(file).values()))

    trainer = make_trainer(random_models["llama"], config)
    engine = VllmEngine(trainer.model, SimpleNamespace(send=send, receive=list), None, tmp_path)
    expected = []
    for step in (1, 2):
        for _ in range(2):
            engine.update_weights(trainer.weights())
            engine.generate([], Sampling(1.0, 1))
        assert engine.policy_version == step - 1
        expected += [pytest.approx(sum(each.abs().sum().item() for each in trainer.parameters)), None]
        take_step(trainer, make_groups(config), step, learning_rate=0.01)
    assert received == expected
    assert list(tmp_path.iterdir()) == []


def test_vllm_sees_its_own_gpu_and_no_launcher(monkeypatch):
    given = {"CUDA_VISIBLE_DEVICES": "4, 6", "RANK": "1", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    environment = environment_for(torch.device("cuda", 1))
    assert [environment.get(name) for name in given] == ["6", None, None, None]


def test_the_adapter_leaves_the_gpu_in_one_transfer_of_16_bits(random_models, tmp_path):
    with stand_in_gpu() as counts:
        trainer = make_trainer(random_models["llama"], compose(*CONFIG), device="cuda", dtype=torch.bfloat16)
        counts.clear()
        write_adapter(trainer.model, trainer.weights().tensors, tmp_path)
        assert counts.syncs.total() == 1
    assert {each.dtype for each in load_file(tmp_path / "adapter_model.safetensors").values()} == {torch.bfloat16}


def test_values_that_are_the_keys_get_the_adapter_of_the_keys(tmp_path):
    trainer = make_trainer(save_random_model("gemma4_text", tmp_path / "model", **TIED_VALUES), compose(*CONFIG))
    write_adapter(trainer.model, trainer.weights().tensors, tmp_path)
    written = load_file(tmp_path / "adapter_model.safetensors")
    name = "base_model.model.model.layers.{}.self_attn.{}_proj.lora_B.weight".format
    assert written[name(1, "v")].equal(written[name(1, "k")])
    assert not written[name(0, "v")].equal(written[name(0, "k")])  # a sliding layer has values of its own
