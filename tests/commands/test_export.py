import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM, AutoTokenizer

from ablate.cell import model_card as cards
from ablate.models.tiny import byte_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.system.files import read_jsonl
from ablate.system.secrets import Secret, hidden
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from tests.analysis.made_up import cell
from tests.support import compose

TRAINED = (
    "objective=sft",
    "data=toy",
    "data.size=8",
    "train.steps=2",
    "train.warmup_steps=0",
    "train.learning_rate=0.03",
)
SHORT = ("model.lora.rank=2", "eval=toy_greedy", "eval.limit=4", "eval.max_new_tokens=8", "train.keep_adapter_every=1")
TEMPLATE = "{{ strftime_now('%Y') }}{% for each in messages %}<{{ each.role }}>{{ each.content }}{% endfor %}>"

WITHOUT_US = """
import json, sys
sys.modules["peft"] = sys.modules["ablate"] = None
path, code, questions = json.loads(sys.argv[1])
for question in questions:
    scope = {"path": path, "print": lambda text: print(json.dumps(text))}
    exec(code.replace("What is 12 + 30?", question), scope)
"""


@pytest.fixture
def trained(ablate, random_models, tmp_path):
    """A model whose own generation settings and chat template would give other answers than ours."""
    model = shutil.copytree(random_models["qwen2"], tmp_path / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    settings = {"do_sample": True, "top_k": 5, "repetition_penalty": 3.0, "eos_token_id": 0}
    (model / "generation_config.json").write_text(json.dumps(settings))
    return ablate(f"model.path={model}", *TRAINED, *SHORT).cell


def test_transformers_alone_gives_the_adapters_answers_by_the_cards_own_code(trained, command, tmp_path):
    assert command("export", str(trained), "--out", "merged").code == 0
    rows, card = read_jsonl(next(trained.glob("eval/*"))), ModelCard.load(tmp_path / "merged" / "README.md")
    code = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1]
    shutil.move(tmp_path / "model", tmp_path / "moved")
    script = [sys.executable, "-c", WITHOUT_US, json.dumps(["merged", code, [row["question"] for row in rows]])]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert list(map(json.loads, printed.splitlines())) == [row["response"] for row in rows]
    assert "| `toy_greedy` | 0.0% (100% cut off) | 4 of 1000 |" in card.text
    assert (card.data.library_name, str(tmp_path) in card.content) == ("transformers", False)
    assert "strftime_now" not in AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template

    assert "is not there" in command("export", str(trained), "--out", "again").err
    shutil.move(tmp_path / "moved", tmp_path / "model")
    assert command("export", str(trained), "--out", "early", "--step", "1", "--dtype", "bfloat16").code == 0
    weights = [
        AutoModelForCausalLM.from_pretrained(tmp_path / name).model.layers[0].mlp.up_proj.weight
        for name in ("model", "early", "merged")
    ]
    assert weights[1].dtype == torch.bfloat16
    assert 0.01 < (weights[1] - weights[0]).abs().max() < (weights[2] - weights[0]).abs().max()

    (tmp_path / "model" / "chat_template.jinja").write_text("changed")
    assert "not the model that the cell was trained on" in command("export", str(trained), "--out", "again").err
    assert not (tmp_path / "again").exists()


def test_what_cannot_be_exported_is_refused_and_nothing_is_overwritten(command, tmp_path):
    root = tmp_path / "outputs"
    base, unfinished, done = (cell(root, name).path for name in ("base", "grpo", "raft"))
    for folder in ("adapter", "adapters/step-5"):
        (done / folder).mkdir(parents=True)
    for arguments, words in [
        ((root,), "Give one of them"),
        ((root / "none",), "There is no folder"),
        ((base,), "untrained"),
        ((unfinished,), "has not finished training"),
        ((done, "--step", "4"), "Choose from: 5"),
        ((done, "--out", root), "not an empty folder"),
    ]:
        outcome = command("export", "--out", "merged", *map(str, arguments))
        assert (outcome.code, words in outcome.err) == (1, True), outcome.err
    assert not (tmp_path / "merged").exists()


def test_the_cards_code_asks_as_training_did_with_an_example_too():
    config, tokenizer = compose("prompt=brief"), byte_tokenizer()
    lines = cards._usage(asdict(config), has_template=False).splitlines()
    names = {"tokenizer": tokenizer}
    exec("\n".join(line for line in lines if line.startswith(("question", "inputs"))), names)
    expected = ChatTokenizer(tokenizer, (0,), None).encode_prompt(
        prompt_for(Problem("", "What is 12 + 30?", ""), config.prompt)
    )
    assert tuple(names["inputs"]["input_ids"][0].tolist()) == expected


def test_a_chat_template_is_never_exported_with_the_placeholder_of_a_secret(command, tmp_path):
    folder = cell(tmp_path / "outputs", "raft")
    (folder.path / "adapter").mkdir()
    prompt = {"chat_template_kwargs": {"persona": [hidden(Secret("a made-up persona"))]}}
    (folder.path / "config.yaml").write_text(json.dumps({"prompt": prompt}))
    outcome = command("export", str(folder.path), "--out", "merged")
    assert "prompt.chat_template_kwargs.persona was hidden as a secret" in outcome.err
    assert not (tmp_path / "merged").exists()
