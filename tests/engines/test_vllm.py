"""What can be tested without vLLM. `make test-vllm` has the real one."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from ablate.engines import choice
from ablate.engines.vllm.engine import environment_for, write_adapter
from ablate.engines.vllm.narrow_heads import save_widened
from ablate.models.adapter import fingerprint
from ablate.system.errors import AblateError
from tests.support import compose, open_model
from tests.training.batches import make_groups, make_updater

CONFIG = ("model.lora.rank=4", "model.lora.alpha=8")


def test_a_model_with_narrow_heads_is_widened_to_the_same_function(random_models, tmp_path):
    model = open_model(random_models["qwen2"])
    trained = make_updater(random_models["qwen2"], compose(*CONFIG)).policy.model
    save_widened(model, tmp_path)
    write_adapter(trained, tmp_path / "adapter")
    wide = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path), tmp_path / "adapter")
    tokens = torch.arange(0, 250, 5)[None]
    assert wide.config.head_dim == 32
    torch.testing.assert_close(wide(input_ids=tokens).logits, trained(input_ids=tokens).logits, atol=1e-4, rtol=0)


def test_the_fingerprint_follows_an_update_and_its_undoing(random_models):
    config = compose(*CONFIG)
    updater = make_updater(random_models["qwen2"], config)
    before, state = fingerprint(updater.policy.model), {name: each.clone() for name, each in updater.state().items()}
    updater.update(make_groups(config), step=1, learning_rate=1e-7)
    assert fingerprint(updater.policy.model) != before
    updater.restore(state)
    assert fingerprint(updater.policy.model) == before


def test_vllm_sees_its_own_gpu_and_no_launcher(monkeypatch):
    given = {"CUDA_VISIBLE_DEVICES": "4, 6", "RANK": "1", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    environment = environment_for(torch.device("cuda", 1))
    assert [environment.get(name) for name in given] == ["6", None, None, None]


def test_auto_is_vllm_only_where_it_can_run(monkeypatch):
    gpu, cpu, auto = torch.device("cuda"), torch.device("cpu"), compose()
    monkeypatch.setattr(choice, "find_spec", lambda _: None)
    assert choice.choose_engine(auto, gpu, torch.bfloat16) == "native"
    monkeypatch.setattr(choice, "find_spec", lambda _: True)
    cases = (gpu, torch.bfloat16), (gpu, torch.float32), (cpu, torch.bfloat16)
    assert [choice.choose_engine(auto, *case) for case in cases] == ["vllm", "native", "native"]
    with pytest.raises(AblateError, match=r"model\.dtype=bfloat16"):
        choice.choose_engine(compose("engine=vllm"), gpu, torch.float32)
    with pytest.raises(AblateError, match="up to rank 512"):
        choice.choose_engine(compose("engine=vllm", "model.lora.rank=600"), gpu, torch.bfloat16)
