"""The answer formats: how to write a solution in each, and whether a completion follows it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ablate.tasks.boxes import last_box


@dataclass(frozen=True)
class AnswerFormat:
    """A way to write a solution, and the test of whether a completion follows it."""

    write: Callable[[str, str], str]  # (reasoning, answer) → solution
    is_followed: Callable[[str], bool]


def _write_boxed(reasoning: str, answer: str) -> str:
    if last_box(reasoning) == answer:
        return reasoning
    return f"{reasoning}\n\\boxed{{{answer}}}".lstrip()


def _follows_tags(text: str) -> bool:
    if re.findall(r"</?(?:think|answer)>", text) != ["<think>", "</think>", "<answer>", "</answer>"]:
        return False
    return re.fullmatch(r"<think>.*</think>\s*<answer>\s*\S.*</answer>", text.strip(), re.DOTALL) is not None


FORMATS = {
    "boxed": AnswerFormat(_write_boxed, lambda text: last_box(text) is not None),
    "tags": AnswerFormat("<think>\n{}\n</think>\n<answer>{}</answer>".format, _follows_tags),
}
