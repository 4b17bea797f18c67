import torch
from transformers import Qwen2ForCausalLM

from ablate.models import tiny
from ablate.models.tokenizer import ChatTokenizer
from ablate.tasks import toy
from ablate.tasks.prompts import Prompt
from tests.support import relative_difference


def test_the_warm_start_has_the_loss_and_the_gradient_of_each_example_alone():
    torch.manual_seed(0)
    model, tokenizer = Qwen2ForCausalLM(tiny._config()), ChatTokenizer(tiny.byte_tokenizer(), (0,), None)
    problems = toy.problems("warm_start")[:12]
    examples = [
        (tokenizer.encode_prompt(Prompt(None, p.question)), tokenizer.encode_solution(tiny._reply(p))) for p in problems
    ]
    assert list(map(tiny._example, problems)) == examples

    count = sum(len(reply) for _, reply in examples)
    loss, *gradients = tiny._share(model, count, sorted(examples, key=lambda each: len(each[1])))
    expected = sum(
        model(torch.tensor([p + r]), labels=torch.tensor([(-100,) * len(p) + r])).loss * len(r) / count
        for p, r in examples
    )
    expected.backward()
    assert relative_difference(loss, expected) < 1e-5
    assert max(relative_difference(a, b.grad) for a, b in zip(gradients, model.parameters(), strict=True)) < 1e-3
