import pytest
import torch

from ablate.models import logprobs
from ablate.system.errors import AblateError
from tests.support import open_model, save_random_model


@pytest.mark.parametrize("architecture", ["qwen2", "llama", "gpt2", "gemma2"])
def test_chunks_equal_full_logits_and_dropout_is_off(random_models, monkeypatch, architecture):
    monkeypatch.setattr(logprobs, "VOCABULARY_CHUNK", 100)
    model = open_model(random_models[architecture])
    prompts, completions = [(5, 6, 7, 8, 9, 0, 3), (1,)], [(200, 0), (256, 0, 4, 99, 100)]
    scores = logprobs.score(model, prompts, completions, temperature=0.6, with_entropy=True, recompute=True)
    assert model.training
    model.eval()
    assert scores.mask.tolist() == [[True, True, False, False, False], [True] * 5]
    assert not scores.logprobs[~scores.mask].any()
    for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        logits = model(input_ids=torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
        policy = torch.distributions.Categorical(logits=logits / 0.6)
        torch.testing.assert_close(scores.logprobs[row, : len(completion)], policy.log_prob(torch.tensor(completion)))
        torch.testing.assert_close(scores.entropy[row, : len(completion)], policy.entropy())


def test_a_model_that_rescales_its_logits_unknown_to_us_is_refused(tmp_path):
    with pytest.raises(AblateError, match="GraniteForCausalLM changes its logits"):
        logprobs.check_head(open_model(save_random_model("granite", tmp_path)))
