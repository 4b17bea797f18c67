"""The model card: what the model is, how to prompt it, and what it scored."""

import re
from typing import Any

import yaml

import ablate
from ablate.config.schema import staged_name
from ablate.evaluation.scores import accuracy_text
from ablate.models.source import ModelSource
from ablate.store.folder import CellFolder
from ablate.system.secrets import HIDDEN, holds_placeholder

_USE = """from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(path), AutoModelForCausalLM.from_pretrained(path)
question = {template!r}.replace("{{question}}", "What is 12 + 30?")
{encode}
output = model.generate(**inputs, max_new_tokens={limit})
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))"""
_WITH_TEMPLATE = """messages = [{earlier}{{"role": "user", "content": question}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")"""
_WITHOUT_TEMPLATE = 'inputs = tokenizer({earlier}question + "\\n", return_tensors="pt")'
_PLAYED = (
    "It was trained on episodes of several turns, in the environment that the `env.` settings below name. The code "
    "above shows only how to ask for one reply: put that environment's observations or tools in place of the question."
)
_HIDDEN_PROMPT = f"Part of the prompt was a secret. Put it back in place of the text that begins with `{HIDDEN}`."


def model_card(folder: CellFolder, source: ModelSource, dtype: str, step: int | None, has_template: bool) -> str:
    config, identity = folder.config(), folder.provenance()["identity"]
    header: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["ablate"]}
    if source.kind == "hub":
        header |= {"base_model": source.path, "base_model_relation": "finetune"}
    base = source.path if source.kind == "hub" else config["model"]["name"]  # a local path is nobody else's business
    steps = f"{step} of its {folder.last_step()}" if step else folder.last_step()
    objective = staged_name(config["objective"]["name"], config.get("then"))
    later_data = [stage["data.name"] for stage in config.get("then") or () if "data.name" in stage]
    data = "` and `".join(dict.fromkeys([config["data"]["name"], *later_data]))
    how = "trained all its weights" if identity.get("model.finetune") == "full" else "merged its LoRA adapter"
    return "\n\n".join(
        [
            f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
            f"# `{folder.path.resolve().name}`",
            f"`{base}` after {steps} steps of `{objective}` on `{data}`, with seed "
            f"{config['seed']}. ablate {ablate.__version__} {how} and saved it in {dtype}. It is one "
            "run of an experiment, and has had no safety evaluation. The licences of the model and the data apply.",
            "## Use",
            "With `path` as this folder, and the prompt that it was trained with. Generation is greedy by default.",
            _fenced(_usage(config, has_template), "python"),
            *([_PLAYED] if any(key.startswith("env.") for key in identity) else []),
            *([_HIDDEN_PROMPT] if holds_placeholder(config["prompt"]) else []),
            *_results(folder, step),
            "## Settings",
            _fenced(yaml.safe_dump(identity, sort_keys=False, allow_unicode=True).strip(), "yaml") + "\n",
        ]
    )


def _usage(config: dict[str, Any], has_template: bool) -> str:
    system, template = config["prompt"]["system"], config["prompt"]["template"]
    earlier = [("system", system)] if system else []
    if example := config["prompt"].get("example"):
        earlier += [("user", template.replace("{question}", example[0])), ("assistant", example[1])]
    if has_template:
        messages = "".join(f'{{"role": "{role}", "content": {text!r}}}, ' for role, text in earlier)
        encode = _WITH_TEMPLATE.format(earlier=messages)
    else:
        start = "".join(text + ("\n" if role == "user" else "\n\n") for role, text in earlier)
        encode = _WITHOUT_TEMPLATE.format(earlier=f"{start!r} + " if start else "")
    return _USE.format(template=template, encode=encode, limit=config["eval"]["max_new_tokens"])


def _results(folder: CellFolder, step: int | None) -> list[str]:
    entries = [e for e in folder.step_evaluations() if e["step"] == step] if step else folder.evaluations().values()
    rows = [
        f"| `{each['benchmark']}` | {accuracy_text(each)} | {each['problems']} of {each['total']} | "
        f"{each['samples']} | {each['temperature']:g} | {max(each['shots'].values())} | {each['max_new_tokens']} |"
        for each in entries
    ]
    head = ["| Benchmark | Accuracy | Problems | Samples | Temperature | Shots | New tokens |", "|---" * 7 + "|"]
    note = "Measured before the export. Rounding can change a few answers, more so in bfloat16."
    return ["## Results", "\n".join([*head, *rows]), note] if rows else []


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
