"""SFT on chats with several replies and tool calls, from a user's file."""

import json
from dataclasses import replace

import pytest
from transformers.utils import get_json_schema

from ablate.config.schema import DataConfig, PromptConfig
from ablate.models.turns import TurnFormat
from ablate.rollouts.demonstrations import WholeChats
from ablate.store.identity import data_identity
from ablate.system.errors import AblateError
from ablate.system.files import read_jsonl, write_jsonl
from ablate.tasks import catalog
from tests.environments.own_code import double
from tests.environments.scripted import call, chat_tokenizer, pieces, save_chat_model, tasks_of

CALL = {"type": "function", "function": {"name": "double", "arguments": {"number": 2}}}
CHAT = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": "Twice 2?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]},
    {"role": "tool", "name": "double", "content": "4"},
    {"role": "tool", "name": "double", "content": "4"},
    {"role": "assistant", "content": "Four."},
    {"role": "user", "content": "Anything else?"},
    {"role": "assistant", "content": "None"},
]
TOOLS = [get_json_schema(double)]


def read(tmp_path, *rows, turns="all"):
    write_jsonl(tmp_path / "chats.jsonl", rows)
    catalog.forget_files()
    return catalog.split(DataConfig(name="file", path=str(tmp_path / "chats.jsonl"), turns=turns)).train


def episode_of(problems, template):
    return WholeChats(TurnFormat(chat_tokenizer(template))).episode(*tasks_of(problems, 1))


def test_the_tokens_are_the_templates_own_and_only_the_assistants_are_trained_on(tmp_path):
    episode = episode_of(read(tmp_path, {"messages": CHAT, "tools": TOOLS}), "qwen2_5")
    tokenizer = replace(chat_tokenizer("qwen2_5"), tools=tuple(TOOLS))
    assert episode.prompt + episode.completion == tokenizer.encode(tokenizer.render(CHAT, open_reply=False).rstrip())
    calls = "\n".join([call("double", number=2)] * 2)
    assert pieces(episode, tokenizer)[0] == f"{calls}<|im_end|>Four.<|im_end|>None<|im_end|>"


def test_the_thinking_of_every_reply_is_trained_on(tmp_path):
    chat = [CHAT[1], CHAT[5] | {"reasoning_content": "Early."}, CHAT[6], CHAT[7] | {"reasoning_content": "Late."}]
    trained, _ = pieces(episode_of(read(tmp_path, {"messages": chat}), "qwen3"), chat_tokenizer("qwen3"))
    assert trained == "<think>\nEarly.\n</think>\n\nFour.<|im_end|><think>\nLate.\n</think>\n\nNone<|im_end|>"


def test_other_forms_of_one_chat_are_the_same_problem_and_another_reply_is_not(tmp_path):
    def identity(row):
        return data_identity(read(tmp_path, row), PromptConfig(), with_columns=False)

    as_text = CALL | {"function": {"name": "double", "arguments": '{"number": 2}'}}
    openai = [*CHAT[:2], {"role": "assistant", "content": None, "tool_calls": [as_text] * 2}, *CHAT[3:], CHAT[6]]
    usual = identity({"messages": CHAT, "tools": TOOLS})
    assert identity({"messages": openai, "tools": json.dumps(TOOLS)}) == usual
    assert identity({"prompt": CHAT[:2], "completion": CHAT[2:], "tools": TOOLS}) == usual
    assert identity({"messages": CHAT[:6], "tools": TOOLS}) != usual
    assert identity({"messages": CHAT}) != usual


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        (CHAT[:2], "has no reply"),
        ([CHAT[1], CHAT[5], CHAT[3], CHAT[5]], "follows no tool call"),
        ([CHAT[1], CHAT[2], CHAT[6], CHAT[7]], "has no output"),
        ([CHAT[1], CHAT[5], CHAT[7]], "two replies in a row"),
        ([CHAT[1], CHAT[2] | {"tool_calls": [{"arguments": {"a": 1}}]}], "lacks a name"),
        ("Hello", "no list of chat messages"),
    ],
)
def test_a_chat_that_no_episode_could_be_is_refused_with_its_line(tmp_path, messages, words):
    with pytest.raises(AblateError, match=f"line 2, column 'messages': .*{words}"):
        read(tmp_path, {"messages": CHAT}, {"messages": messages})


def test_by_default_a_chat_with_tool_calls_is_refused_and_the_key_is_named(tmp_path):
    with pytest.raises(AblateError, match=r"data\.turns=all"):
        read(tmp_path, {"messages": CHAT}, turns="last")


@pytest.mark.slow
def test_a_cell_trains_on_them(ablate, tmp_path):
    read(tmp_path, {"messages": CHAT, "tools": TOOLS})
    data = "data=file", "data.path=chats.jsonl", "data.turns=all", "objective=sft", "eval=none"
    arguments = "model=tiny", *data, "train.steps=3", "train.prompts_per_step=1"
    ablate(*arguments).assert_refused("no chat template that can call tools")
    cell = ablate(*arguments, f"model.path={save_chat_model(tmp_path / 'model')}").cell
    steps = read_jsonl(cell / "metrics.jsonl")
    assert steps[0]["tokens"] == 2 * len(call("double", number=2)) + len("\nFour.None") + 3
    assert steps[-1]["loss"] < steps[0]["loss"]
    assert read_jsonl(cell / "samples.jsonl")[0]["messages"] == CHAT
