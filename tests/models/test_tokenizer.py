import json
import shutil
from importlib.resources import files

import pytest
from tokenizers.processors import TemplateProcessing

from ablate.config.schema import PromptConfig
from ablate.models.loading import load_tokenizer
from ablate.models.source import resolve
from ablate.models.tiny import byte_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, prompt_for

CHAT = (
    "<s>{{ strftime_now('%d %b %Y') }}"
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}<eot>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def make_codec(template):
    """Like Llama's tokenizer, it adds a BOS token by itself and has a second end token for chats."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<s>", "<eot>"], special_tokens=True)
    bos, eot = tokenizer.convert_tokens_to_ids(["<s>", "<eot>"])
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", bos)])
    tokenizer.chat_template = template
    return ChatTokenizer(tokenizer, (0, eot), None)


@pytest.mark.parametrize(
    ("template", "system", "text"),
    [
        (CHAT, "Think.", "<s>26 Jul 2024[system]Think.<eot>\n[user]1+1?<eot>\n[assistant]"),
        (CHAT, None, "<s>26 Jul 2024[user]1+1?<eot>\n[assistant]"),
        (None, "Think.", "<s>Think.\n\n1+1?\n"),
        (None, None, "<s>1+1?\n"),
    ],
)
def test_a_prompt_has_one_bos_token_and_a_pinned_date(template, system, text):
    tokenizer = make_codec(template)
    assert tokenizer.pretrained.decode(tokenizer.encode_prompt(Prompt(system, "1+1?"))) == text


@pytest.mark.parametrize(("template", "ending"), [(CHAT, "<eot>"), (None, "<|endoftext|>")])
def test_a_solution_ends_as_the_models_replies_do(template, ending):
    tokenizer = make_codec(template)
    tokens = tokenizer.encode_solution("答案 is 2 .")
    assert tokenizer.pretrained.decode(tokens) == f"答案 is 2 .{ending}"
    assert tokenizer.decode(tokens) == "答案 is 2 ."


def test_the_real_templates_of_the_papers_models():
    def prompt(name):
        tokenizer = make_codec((files("trl") / "chat_templates" / f"{name}.jinja").read_text())
        return tokenizer.pretrained.decode(tokenizer.encode_prompt(Prompt("Think.", "1+1?")))

    assert "Today Date: 26 Jul 2024\n\nThink.<|eot_id|>" in prompt("llama3_2")
    assert prompt("qwen2_5").endswith("Think.<|im_end|>\n<|im_start|>user\n1+1?<|im_end|>\n<|im_start|>assistant\n")


def test_a_template_that_refuses_a_system_message_is_explained():
    with pytest.raises(AblateError, match=r"No system role.*prompt\.system=null"):
        make_codec("{{ raise_exception('No system role') }}").encode_prompt(Prompt("Think.", "1+1?"))


def test_braces_in_a_template_or_a_question_stay_text():
    problem = Problem("id", "Is {question} in {0}?", "", "")
    assert prompt_for(problem, PromptConfig(None, r"{question} Use \boxed{}.")).user == (
        r"Is {question} in {0}? Use \boxed{}."
    )


def test_all_of_a_models_end_tokens_count(random_models, tmp_path):
    folder = shutil.copytree(random_models["qwen2"], tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 9]}))
    assert load_tokenizer(resolve(str(folder), None)).end_tokens == (0, 7, 9)
