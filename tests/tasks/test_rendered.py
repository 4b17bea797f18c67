"""Prompts that hold a chat template already."""

import shutil

import pytest

from ablate.config.schema import PromptConfig
from ablate.models.loading import tokenizer_for
from ablate.models.source import resolve
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from ablate.tasks.rendered import is_rendered
from tests.support import compose
from tests.tasks.readers.files import read, refusal, write

CHATML = "<|im_start|>user\n6+7?<|im_end|>\n<|im_start|>assistant\n"
LLAMA = "<|start_header_id|>user<|end_header_id|>\n\n6+7?<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"


@pytest.fixture(scope="module")
def chat_model(random_models, tmp_path_factory):
    folder = shutil.copytree(random_models["qwen2"], tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    return folder


@pytest.mark.parametrize(
    "text",
    [
        CHATML,
        LLAMA,
        "<\uff5cUser\uff5c>6+7?<\uff5cAssistant\uff5c><think>\n",
        "<start_of_turn>user\n6+7?<end_of_turn>\n<start_of_turn>model\n",
        "[INST] 6+7? [/INST]",
        "User: 6+7?\nAssistant: Let me see.\n<think>",
    ],
)
def test_each_familys_template_is_recognised(text):
    assert is_rendered(text)


@pytest.mark.parametrize("text", ["Is <|x|> the mean of |x|?", "Boss: 6 boxes? Assistant: No, 7. How many more?"])
def test_a_plain_question_is_not_taken_for_one(text):
    assert not is_rendered(text)


@pytest.mark.parametrize("prompt", [CHATML, [{"role": "user", "content": CHATML}]])
def test_the_model_gets_one_template(tmp_path, chat_model, prompt):
    (problem,) = read(write(tmp_path / "a.jsonl", [{"prompt": prompt, "answer": "13"}]))
    config = compose("prompt=bare").prompt
    tokenizer = tokenizer_for(resolve(str(chat_model), None), config)
    assert tokenizer.has_template
    assert tokenizer.pretrained.decode(list(tokenizer.encode_prompt(prompt_for(problem, config)))) == CHATML


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"system": "Think."}, "prompt.system"),
        ({"template": "Q: {question}"}, "prompt.template"),
        ({"example": ["1+1?", "2"]}, "prompt.example"),
    ],
)
def test_a_setting_that_would_add_to_it_is_refused_by_its_key(settings, key):
    config = PromptConfig(**{"system": None, "template": "{question}", "format": "boxed", **settings})
    with pytest.raises(AblateError, match=f"already holds a chat template, so {key} cannot"):
        prompt_for(Problem("0", CHATML, "13"), config)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"prompt": f"{CHATML}13<|im_end|>"}, "with the assistant's whole reply"),
        ({"prompt": CHATML, "system": "Answer in digits."}, "would stand outside it"),
        ({"prompt": CHATML, "choices": ["12", "13"]}, "but not its options"),
    ],
)
def test_a_row_that_does_not_fit_its_template_is_refused(tmp_path, cells, cause):
    assert cause in refusal(write(tmp_path / "a.jsonl", [{**cells, "answer": "13"}]))


@pytest.mark.parametrize(
    ("prompt", "where", "cause"),
    [
        (LLAMA, "data=file data.path=a.jsonl eval=toy", "which is not this model's"),
        ("6+7?<|endoftext|>", "objective=base eval=file eval.path=a.jsonl", "put into that template again"),
    ],
)
def test_check_refuses_a_foreign_or_partial_template(command, tmp_path, chat_model, prompt, where, cause):
    write(tmp_path / "a.jsonl", [{"prompt": prompt, "answer": "13"}])
    outcome = command("check", "model=tiny", f"model.path={chat_model}", "prompt=bare", *where.split())
    assert outcome.code != 0
    assert cause in outcome.err
