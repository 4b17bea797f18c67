"""Worked examples that a text marks with labels, as in "Q: … A: … Q: … A:" or "Problem 2: … Solution:"."""

import re

_AFTER_NAME = r"(?: \d+)?[:：]"
_LABEL = re.compile(rf"^((?:#+ )?[^\W\d]+(?: [^\W\d]+)?){_AFTER_NAME}", re.MULTILINE)
_OF_AN_ANSWER = re.compile(r"\b(?:a|answer|solution|output|response|assistant|reasoning|step)$|[答解]", re.IGNORECASE)


def question_label(text: str) -> str:
    """Return the name, such as "Q", that opens each example and the question itself, or "" if there are no examples."""
    names: list[str] = _LABEL.findall(text)
    for index, name in enumerate(names):
        comes_back = name in names[index + 2 :] and names[index + 1] != name
        if comes_back and not _OF_AN_ANSWER.search(name):
            return name
    return ""


def next_question(label: str, text: str) -> int | None:
    """Return the position of the first line break in a reply that a question with this label follows."""
    found = re.search(rf"\n{re.escape(label)}{_AFTER_NAME}", text)
    return found.start() if found else None


def ends_in_cue(text: str) -> bool:
    """Return whether the text ends in a label, such as "A:", that the examples' answers follow on the same line."""
    earlier, _, last_line = text.rpartition("\n")
    if not (_LABEL.fullmatch(last_line) and question_label(text)):
        return False
    return bool(re.search(rf"^{re.escape(last_line)} *\S", earlier, re.MULTILINE))
