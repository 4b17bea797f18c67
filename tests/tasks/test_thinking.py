"""Reasoning models: templates that open the think block, and solutions that hold one."""

import re
from importlib.resources import files

import pytest
from transformers import AutoTokenizer

from ablate.config.schema import PromptConfig
from ablate.models.tiny import byte_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.environments import Solutions, Task
from ablate.rollouts.rewards import Rewarder
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply, prompt_for
from tests.support import BRIEF, compose

PROMPT = Prompt(None, "2+3?")
OPENS = "{% for each in messages %}{{ each.content }}\n{% endfor %}{% if add_generation_prompt %}<think>\n{% endif %}"
QWEN3 = (files("trl") / "chat_templates/qwen3.jinja").read_text(encoding="utf-8")


def tokenizer(template, uses_template=True, **kwargs):
    pretrained = byte_tokenizer()
    pretrained.chat_template = template
    return ChatTokenizer(pretrained, (0,), None).configured(uses_template, kwargs)


def reward(answer_format, text, opening):
    reply = Reply(Problem("0", "2+3?", "5"), PROMPT, text, opening=opening)
    return Rewarder(compose("model=tiny").reward, FORMATS[answer_format])([reply], TrainerState())[0].total


@pytest.mark.parametrize(
    ("answer_format", "text", "expected"),
    [
        ("tags", "Add.</think><answer>5</answer>", 1.1),
        ("boxed", "Is it \\boxed{6}? No.</think>\\boxed{5}", 1.1),
        ("boxed", "Is it \\boxed{5}?</think>It is 6.", 0),
        ("boxed", "It is \\boxed{5}.", 0),
        ("tags", "<answer>5</answer>", 0),
    ],
)
def test_a_reply_counts_from_where_it_closes_the_block_that_the_template_opened(answer_format, text, expected):
    own = tokenizer(OPENS)
    assert reward(answer_format, text, own.opening(own.encode_prompt(PROMPT))) == expected


@pytest.mark.parametrize("answer_format", FORMATS)
@pytest.mark.parametrize(
    ("template", "reasoning"),
    [
        (OPENS, "Add them."),
        (OPENS, "<think>\nAdd them.\n</think>\nSo \\boxed{5}."),
        (OPENS, "Add them.</think><answer>5</answer>"),
        (QWEN3, "<think>\nAdd them.\n</think>\nSo \\boxed{5}."),
    ],
    ids=["plain", "with a block", "with half a block", "template that opens none"],
)
def test_sft_sees_one_closed_block_and_its_target_earns_the_full_reward(answer_format, template, reasoning):
    own = tokenizer(template)
    problem = Problem("0", "2+3?", "5", reasoning)
    sample = Solutions(own, FORMATS[answer_format]).episode(Task(problem, prompt_for(problem, PromptConfig())))
    whole = own.decode(sample.prompt + sample.completion)
    assert re.findall("</?think>", whole) == ["<think>", "</think>"]
    assert whole.count("Add them.") == 1
    assert reward(answer_format, sample.text, own.opening(sample.prompt)) == 1.1


def test_keyword_arguments_reach_the_template_and_an_exported_tokenizer(tmp_path):
    own = tokenizer(QWEN3, enable_thinking=False)
    prompt = own.decode(own.encode_prompt(PROMPT))
    assert prompt.endswith("<think>\n\n</think>\n\n")
    assert own.opening(own.encode_prompt(PROMPT)) == ""
    own.save_for_generation(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    assert saved.apply_chat_template(PROMPT.messages(), tokenize=False, add_generation_prompt=True) == prompt


def test_the_template_can_be_turned_off():
    own = tokenizer(QWEN3, uses_template=False)
    assert own.decode(own.encode_prompt(PROMPT)) == "2+3?\n"


def test_a_keyword_argument_that_the_template_never_reads_is_refused(command):
    outcome = command("check", *BRIEF, "+prompt.chat_template_kwargs.enable_thinkng=false")
    assert outcome.code == 1
    assert "reads prompt.chat_template_kwargs.enable_thinkng" in outcome.err


@pytest.mark.parametrize(
    ("template", "thinking", "unused"),
    [
        ("{{ messages }}", False, []),
        ("{{ messages }}", True, ["enable_thinking"]),
        ("<think>", False, ["enable_thinking"]),
    ],
)
def test_thinking_may_be_turned_off_for_a_template_that_never_thinks(template, thinking, unused):
    assert tokenizer(template, enable_thinking=thinking).unused_kwargs() == unused
