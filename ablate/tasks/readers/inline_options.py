"""Find the options that a question lists in its own text, and the one that its answer names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks.problems import kind_of
from ablate.tasks.readers.option_texts import accepted_text, comparable
from ablate.tasks.readers.options import LETTERS
from ablate.tasks.readers.table import Row, RowError
from ablate.tasks.readers.values import quoted
from ablate.tasks.rendered import before_markers

# The ways to write a label, with L for its letter. All labels of one question are written in the same way.
_STYLES = (
    r"\\(?:text|math)(?:bf|rm)?\s*\{\s*\(?L[.)]?(?:\\? )*\}",
    r"(?<![A-Za-z\\])[(\uff08\[]L[)\uff09\]][.:]?",
    r"(?<![A-Za-z\\(])L ?[.\uff0e]",
    r"(?<![A-Za-z\\(])L ?[)\uff09]",
    r"(?<![A-Za-z\\(])L ?[:\uff1a、]",
)
_ANY_LABEL = re.compile("|".join(style.replace("L", "([A-Ka-k])") for style in _STYLES))
_SECOND_LABEL = re.compile(r"[Bb](?![A-Za-z])")  # rules out most questions quickly
_ONE_LETTER = re.compile(r"\(?([A-Ka-k])[.)]?")
_SPACE_AROUND = re.compile(r"\A(?:[\s$]|\\[ ,;]|\\q?quad)+|(?:[\s$,;.，；。]|\\[ ,;]|\\q?quad|\\\\|(?<= )or)+\Z")


class Choice(NamedTuple):
    """The gold answers of a question that lists its options."""

    letter: str
    other_golds: tuple[str, ...]  # the option as `C. 11`, if its text is right too


def chosen_option(row: Row, question: str, gold: str) -> Choice | None:
    """Return the option in the question that the gold names, unless the gold is its plain label already."""
    if kind_of(gold, question) == "choice":
        return None
    for letters, texts in _option_lists(question):
        if letter := _letter_of(row, gold, texts, letters):
            return Choice(letter, () if _ONE_LETTER.fullmatch(gold) else accepted_text(letter, texts))
    return None


def refuse_positions(name: str, questions_and_golds: Sequence[tuple[str, str]]) -> None:
    """Refuse a source in which every question lists options, and every answer could be the position of one."""
    for question, gold in questions_and_golds:
        counts = [len(texts) for letters, texts in _option_lists(question) if letters == LETTERS]
        if not counts or gold not in map(str, range(max(counts) + 1)):
            return
    raise AblateError(
        f"The questions of {name} list options, and its answers look like their positions, which may count from 0 or "
        "from 1. Write every answer as a letter."
    )


def _option_lists(question: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the alphabet and the texts of each list of options with which the question may end."""
    if not _SECOND_LABEL.search(question):
        return
    for letters in (LETTERS, LETTERS.lower()):
        for style in _STYLES:
            if texts := _listed_options(question, style, letters):
                yield letters, texts


def _listed_options(question: str, style: str, letters: str) -> list[str]:
    """Return the texts of the list A, B, … that ends the question, or none if there is no such list."""
    labels = list(re.finditer(style.replace("L", f"(?P<letter>[{letters}])"), question))
    starts = [index for index, label in enumerate(labels) if label["letter"] == letters[0]]
    for start in reversed(starts):  # an earlier A may be a point, and a later one part of "both A) and B)"
        own: list[re.Match[str]] = []
        for label in labels[start:]:
            if label["letter"] == letters[len(own) : len(own) + 1]:
                own.append(label)
        ends = [label.start() for label in own[1:]] + [len(question)]
        texts = [question[label.end() : end] for label, end in zip(own, ends, strict=True)]
        last, _, after = before_markers(texts[-1]).strip().partition("\n")
        texts = [_SPACE_AROUND.sub("", text) for text in (*texts[:-1], last)]
        # Where the question is asked after them, labelled values are its data: "A: 5, B: 7. What is the larger?"
        is_asked_later = re.search(r"[?？]|\.\s+[A-Z][a-z]", last) or re.search(r"[?？]", after)
        is_asked_before = re.search(r"[?？]", question[: own[0].start()])
        if len(texts) > 1 and all(texts) and (is_asked_before or not is_asked_later):
            return texts
    return []


def _letter_of(row: Row, gold: str, texts: Sequence[str], letters: str) -> str:
    """Return the letter of the option that the gold names by its label, by its text or by both. Else ""."""
    names = [comparable(text) for text in texts]
    # (a) and (b) more often label the parts of a question, whose answer may well be the variable b.
    are_surely_options = letters == LETTERS or len(texts) > 2
    if (bare := _ONE_LETTER.fullmatch(gold)) and are_surely_options:
        is_text = bare[1] not in letters and comparable(gold) in names
        if not is_text and bare[1].upper() in LETTERS[: len(texts)]:
            return bare[1].upper()
    if names.count(comparable(gold)) == 1:
        return LETTERS[names.index(comparable(gold))]
    if not (label := _ANY_LABEL.match(gold)) or not (text := _SPACE_AROUND.sub("", gold[label.end() :])):
        return ""
    position = LETTERS.index(next(filter(None, label.groups())).upper())
    if names[position : position + 1] == [comparable(text)]:
        return LETTERS[position]
    if letters == LETTERS and not _ANY_LABEL.search(text):
        raise RowError(
            f"{row.place}: the answer {quoted(gold)} is not what the question lists as option {LETTERS[position]}. "
            "Write the right option's letter alone."
        )
    return ""
