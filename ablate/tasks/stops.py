"""Where a completion ends before its end token: at a stop string, or at the end of its answer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ablate.tasks.boxes import last_box
from ablate.tasks.labels import next_question, question_label
from ablate.tasks.prompts import Prompt
from ablate.tasks.thinking import after_thinking

END_OF_ANSWER = "end of answer"
StopSetting = list[str] | str | None  # what is in effect: stop strings, END_OF_ANSWER, or nothing

_OPEN_ANSWER, _CLOSE_ANSWER = "<answer>", "</answer>"
_BLANK_LINE = re.compile(r"(?<=\S)[ \t\r]*\n[ \t\r]*\n")
_LABEL = re.compile(r"(?:#+ )?\w+[:：]")  # such as "Question:"
_STATED_RESULT = re.compile(
    r"(?:[Aa]nswer(?: is:?|:)|答案[是为：:]+|^####)[ *$(\\]*(?:-?\d\S*(?: [a-z]+\.?)?|[A-K][).*。]*)$"
)


class Stop(Protocol):
    """A rule on a completion's text. It depends on nothing else, so all engines end a completion alike."""

    @property
    def last_characters(self) -> str:
        """The characters whose arrival can meet the rule."""
        ...

    def end(self, text: str) -> int | None:
        """Return the length of the text that counts, or None if generation goes on."""
        ...


@dataclass(frozen=True)
class StopStrings:
    """Ends the text before the first of these strings that is complete."""

    strings: tuple[str, ...]

    @property
    def last_characters(self) -> str:
        return "".join(string[-1] for string in self.strings)

    def end(self, text: str) -> int | None:
        found = [(text.index(string) + len(string), text.index(string)) for string in self.strings if string in text]
        if not found:
            return None
        _, start = min(found)
        # Without its closing tag, a reply would lose its answer and the format reward.
        return start + len(_CLOSE_ANSWER) if text.startswith(_CLOSE_ANSWER, start) else start


@dataclass(frozen=True)
class EndOfAnswer:
    """Ends the text at the first blank line that follows a result, or that a new question follows.

    In plain text a blank line parts the examples, but also the paragraphs of one answer.
    """

    label: str  # with which each of the prompt's questions begins, if there is one
    shortest_question: int  # in characters
    is_one_paragraph: bool  # whether the examples' answers all are, and nothing asks for a marked result
    written_label: str = ""  # of examples in the prompt's own text. A line that opens with it always ends the answer

    @classmethod
    def after(cls, prompt: Prompt) -> "EndOfAnswer":
        """Return the rule for a prompt that shows examples."""
        questions = [message.content for message in prompt.earlier if message.role == "user"] + [prompt.user]
        answers = [message.content.strip() for message in prompt.earlier if message.role == "assistant"]
        label = _LABEL.match(prompt.user)
        everything = "\n".join(message["content"] for message in prompt.messages())
        marks_results = "\\boxed" in everything or _OPEN_ANSWER in everything
        return cls(
            label=label[0] if label and all(question.startswith(label[0]) for question in questions) else "",
            shortest_question=min(len(question.partition("\n")[0]) for question in questions),
            is_one_paragraph=bool(answers) and not marks_results and not any(map(_BLANK_LINE.search, answers)),
            written_label=question_label(_own_text(prompt)),
        )

    @property
    def last_characters(self) -> str:
        return "\n" + self.label[-1:] + (":：" if self.written_label else "")

    def end(self, text: str) -> int | None:
        if self.written_label and (start := next_question(self.written_label, text)) is not None:
            earlier = self._end_of_paragraphs(text[: start + 1])
            return len(text[:start].rstrip()) if earlier is None else earlier
        return self._end_of_paragraphs(text)

    def _end_of_paragraphs(self, text: str) -> int | None:
        for paragraph, blank in _paragraphs(text):
            answer, rest = text[: blank.start()], text[blank.end() :].lstrip()
            if not _is_unfinished(answer) and (self._concludes(paragraph) or self._opens_with_a_question(rest)):
                return blank.start()
        return None

    def _concludes(self, paragraph: str) -> bool:
        conclusion = after_thinking(paragraph)
        is_marked = _CLOSE_ANSWER in conclusion or last_box(conclusion) is not None
        return self.is_one_paragraph or is_marked or _states_a_result(conclusion)

    def _opens_with_a_question(self, text: str) -> bool:
        if self.label:
            return text.startswith(self.label)
        line, is_whole, _ = text.partition("\n")
        # An answer may ask itself a short question on the way.
        return bool(is_whole) and line.rstrip().endswith(("?", "？")) and 2 * len(line) >= self.shortest_question


def shows_examples(prompt: Prompt) -> bool:
    """Return whether a prompt has worked examples: as earlier turns, or written into its own text."""
    if any(message.role == "assistant" for message in prompt.earlier):
        return True
    if question_label(_own_text(prompt)):
        return not prompt.is_rendered
    for paragraph, _ in _paragraphs(_own_text(prompt)):
        box = last_box(paragraph.rpartition("\n")[2])
        if _states_a_result(paragraph) or re.search(r"\d", box or ""):  # an instruction's box holds no number
            return not prompt.is_rendered
    return False


def stop_for(prompt: Prompt, setting: StopSetting) -> Stop | None:
    """Return the rule that ends the completions of a prompt."""
    if setting == END_OF_ANSWER:
        return EndOfAnswer.after(prompt) if shows_examples(prompt) else None
    return StopStrings(tuple(setting)) if setting else None


def describe_stop(setting: list[str] | str) -> str:
    return f"stopped at {'the end of the answer' if setting == END_OF_ANSWER else ' or '.join(map(repr, setting))}"


def cut(text: str, stop: Stop | None) -> str:
    """Return the part of a completion's text that is graded."""
    return text[: stop.end(text)] if stop else text


def _own_text(prompt: Prompt) -> str:
    return f"{prompt.system or ''}\n\n{prompt.user}"


def _paragraphs(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each paragraph that a blank line follows, with that blank line."""
    start = 0
    for blank in _BLANK_LINE.finditer(text):
        yield text[start : blank.start()], blank
        start = blank.end()


def _states_a_result(paragraph: str) -> bool:
    return bool(_STATED_RESULT.search(paragraph.rpartition("\n")[2]))


def _is_unfinished(answer: str) -> bool:
    """Return whether a text ends within or right after its thoughts, in answer tags, in a code block or in a colon."""
    conclusion = after_thinking(answer)
    is_in_tags = conclusion.rfind(_OPEN_ANSWER) > conclusion.rfind(_CLOSE_ANSWER)
    return not conclusion or is_in_tags or conclusion.count("```") % 2 == 1 or conclusion.endswith((":", "："))
