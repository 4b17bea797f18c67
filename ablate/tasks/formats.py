"""The answer formats: how to write a solution in each, and whether a completion follows it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ablate.tasks.boxes import boxed, last_box
from ablate.tasks.thinking import CLOSE, OPEN, after_thinking, split_thinking

_ANSWER_TAGS = re.compile(r"\s*<answer>(?:(?!<answer>).)*?</answer>", re.DOTALL)


@dataclass(frozen=True)
class AnswerFormat:
    """A way to write a solution, and the test of whether a completion follows it."""

    _write: Callable[[str, str, bool], str]
    is_followed: Callable[[str], bool]

    def write(self, reasoning: str, answer: str, opening: str = "") -> str:
        """Return the solution that follows a prompt. `opening` is the start of a think block, if that ends in one."""
        thinks = bool(opening) or OPEN in reasoning or CLOSE in reasoning
        if answer:
            text = self._write(_ANSWER_TAGS.sub("", reasoning), answer, thinks)
        else:  # a verifier judges this task, and the solution is all that there is
            text = _with_block(*split_thinking(reasoning)) if thinks else reasoning
        return text.removeprefix(OPEN).lstrip() if opening else text


def _with_block(thoughts: str, conclusion: str) -> str:
    return f"{OPEN}\n{thoughts}\n{CLOSE}\n{conclusion}"


def _write_boxed(reasoning: str, answer: str, thinks: bool) -> str:
    if thinks:
        thoughts, conclusion = split_thinking(reasoning)
        thoughts, conclusion = (thoughts, conclusion) if thoughts else (conclusion, "")
        return _with_block(thoughts, _write_boxed(conclusion, answer, False))
    if answer in (last_box(reasoning), boxed(reasoning)):
        return reasoning
    return f"{reasoning}\n\\boxed{{{answer}}}".lstrip()


def _write_tags(reasoning: str, answer: str, thinks: bool) -> str:
    thoughts = "\n".join(filter(None, split_thinking(reasoning))) if thinks else reasoning
    return _with_block(thoughts, f"<answer>{answer}</answer>")


def _follows_tags(text: str) -> bool:
    if re.findall(r"</?(?:think|answer)>", text) != [OPEN, CLOSE, "<answer>", "</answer>"]:
        return False
    return re.fullmatch(r"<think>.*</think>\s*<answer>\s*\S.*</answer>", text.strip(), re.DOTALL) is not None


FORMATS = {
    "boxed": AnswerFormat(_write_boxed, lambda text: last_box(after_thinking(text)) is not None),
    "tags": AnswerFormat(_write_tags, _follows_tags),
}
