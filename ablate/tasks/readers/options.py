"""Read the options of multiple-choice problems, and work out which of them each answer names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.problems import with_options
from ablate.tasks.readers.columns import ProblemColumns
from ablate.tasks.readers.table import Column, Row, Table, folded
from ablate.tasks.readers.values import CellError, is_blank, parse_nested, quoted, text_of

LETTERS = "ABCDEFGHIJK"  # as many as the grader knows

_LABELLED = re.compile(r"\(?([A-K])\s?[.):．]\s*(.+)", re.DOTALL)
_ONLY_LETTERS = re.compile(r"\(?[A-Ka-k][.)]?|[A-K](?:[\s,;、]*[A-K])+")
_PLAIN_LABELS = str.maketrans("):．", "...", " \t\n")


@dataclass(frozen=True)
class Options:
    """The options of one problem, in the order in which they are lettered."""

    texts: list[str]
    labels: list[str] | None = None  # the file's own names for them, if it has any

    def added_to(self, question: str) -> str:
        """Return the question followed by the options, unless it lists them already."""
        plain = question.translate(_PLAIN_LABELS)
        lines = (f"{letter}.{text}".translate(_PLAIN_LABELS) for letter, text in zip(LETTERS, self.texts, strict=False))
        return question if all(line in plain for line in lines) else with_options(question, self.texts)


def read_options(table: Table, columns: ProblemColumns, golds: Sequence[str]) -> list[Options | None]:
    """Return each row's options, from one column of lists or from a column for each option."""
    taken = columns.questions + columns.answers + columns.solutions
    lists = [column for column in table.find("choices", "options", "answer_choices") if column not in taken]
    singles = _option_columns([name for name in table.names if Column((name,)) not in taken], golds)
    if len(rivals := [str(column) for column in lists + singles[:1]]) > 1:
        raise AblateError(f"{table.name} has options in both {rivals[0]!r} and {rivals[1]!r}. Rename one of them.")
    if lists:
        return [row.read(lists[0], _options) for row in table.rows]
    if not singles:
        return [None] * len(table.rows)
    gathered = [Row({str(singles[0]): [row.read(each, text_of) for each in singles]}, row.place) for row in table.rows]
    return [row.read(singles[0], _options) for row in gathered]


def gold_letters(
    table: Table, column: Column, golds: Sequence[str], options: Sequence[Options | None]
) -> dict[int, str]:
    """Return the multiple-choice rows' golds as letters, by row index, under the only reading that fits every row."""
    rows = {n: (gold, own) for n, (gold, own) in enumerate(zip(golds, options, strict=True)) if gold and own}
    # Labels come first, even where some options are letters too: there is no plainer way to write an answer.
    by_label = {n: _by_label(gold, own) for n, (gold, own) in rows.items()}
    if all(by_label.values()):
        return by_label
    readings = {"an option's text": {n: _letter(own.texts, gold) for n, (gold, own) in rows.items()}}
    classes = table.class_names.get(str(column), ())
    # A file that names its classes or labels its options does not mean positions.
    if not classes and not any(own.labels for _, own in rows.values()):
        for first in (0, 1):
            names = [str(first + position) for position in range(len(LETTERS))]
            letters = {n: _letter(names[: len(own.texts)], gold) for n, (gold, own) in rows.items()}
            readings[f"a position from {first}"] = letters
    if not (fitting := [(name, letters) for name, letters in readings.items() if all(letters.values())]):
        if classes and all(len(own.texts) == len(classes) for _, own in rows.values()):
            return {n: LETTERS[classes.index(gold)] for n, (gold, _) in rows.items()}
        # The reading that holds longest is the likeliest, so the row where it fails is the one to name.
        n = max(next(n for n in rows if not letters[n]) for letters in (by_label, *readings.values()))
        raise AblateError(
            f"{table.rows[n].place}: the answer {quoted(golds[n])} does not name one of the options in the way "
            "that the other rows do. Write every answer as a letter."
        )
    (name, letters), *others = fitting
    for other, rival in others:
        if letters != rival:
            n = next(n for n in rows if letters[n] != rival[n])
            raise AblateError(
                f"{table.rows[n].place}: the answer {quoted(golds[n])} is {letters[n]} as {name}, but "
                f"{rival[n]} as {other}, and no row settles which is meant. Write every answer as a letter."
            )
    return letters


def _option_columns(names: Sequence[str], golds: Sequence[str]) -> list[Column]:
    """Return columns such as A, B, C or option_1, option_2, in order."""
    by_folded = {folded(name): name for name in names}
    for prefix in ("option", "choice", "answer", ""):
        for labels in [LETTERS.lower(), *([range(12), range(1, 12)] if prefix in ("option", "choice") else [])]:
            found = [by_folded[key] for key in takewhile(by_folded.get, (f"{prefix}{label}" for label in labels))]
            # Columns a, b and c may also be the numbers that a question was made from.
            is_clear = prefix or len(found) > 3 or (len(found) == 3 and found[0].isupper())
            if len(found) > 1 and (is_clear or (any(golds) and all(map(_ONLY_LETTERS.fullmatch, filter(None, golds))))):
                return [Column((name,)) for name in found]
    return []


def _options(value: Any) -> Options | None:
    """Parse a list of texts or of {label, text}, an object {label: text}, or ARC's {label: […], text: […]}."""
    if is_blank(value := parse_nested(value)):
        return None
    labels: Any = None
    if isinstance(value, dict) and ("text" in value or all(len(str(label)) == 1 for label in value)):
        filled = {label: text for label, text in value.items() if text is not None}
        labels, value = (value.get("label"), value["text"]) if "text" in value else (list(filled), [*filled.values()])
    elif isinstance(value, list) and all(isinstance(item, dict) and "text" in item for item in value):
        labels, value = [item.get("label") for item in value], [item["text"] for item in value]
    if not isinstance(value, list | tuple):
        raise CellError('the options are not a list. Write them as ["first", "second"], or rename the column.')
    texts = [text_of(item) for item in value]
    while texts and not texts[-1]:
        texts.pop()
    if not texts:
        return None
    if not all(texts) or not 2 <= len(texts) <= len(LETTERS):
        raise CellError(f"there must be 2 to {len(LETTERS)} options, with no empty one among them.")
    labelled = [match for text in texts if (match := _LABELLED.fullmatch(text))]
    if "".join(match[1] for match in labelled) == LETTERS[: len(texts)]:
        texts = [match[2] for match in labelled]
    if not isinstance(labels, list) or len(labels) < len(texts) or None in labels:
        return Options(texts)
    pairs = list(zip((text_of(label).upper() for label in labels), texts, strict=False))
    if sorted(label for label, _ in pairs) == list(LETTERS[: len(texts)]):
        pairs.sort()  # so that the file's B stays B
    return Options([text for _, text in pairs], [label for label, _ in pairs])


def _by_label(gold: str, options: Options) -> str:
    """Return the letters of the options that `gold` names by their labels, or "" if it does not."""
    if (labelled := _LABELLED.fullmatch(gold)) and _letter(options.texts, labelled[2]) == labelled[1]:
        return labelled[1]
    named = re.findall("[A-K]", gold.upper()) if _ONLY_LETTERS.fullmatch(gold) else [gold.upper()]
    letters = {_letter(options.labels or list(LETTERS[: len(options.texts)]), label) for label in named}
    return ", ".join(sorted(letters)) if all(letters) and len(letters) == len(named) else ""


def _letter(names: list[str], name: str) -> str:
    """Return the letter for the position of `name`, or "" unless it occurs exactly once."""
    return LETTERS[names.index(name)] if names.count(name) == 1 else ""
