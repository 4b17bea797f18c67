"""Read the options of multiple-choice problems, and work out which of them each answer names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.problems import with_options
from ablate.tasks.readers.columns import ProblemColumns
from ablate.tasks.readers.table import Column, Row, Table, folded
from ablate.tasks.readers.values import CellError, is_blank, listed, parse_nested, quoted, text_of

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


@dataclass(frozen=True)
class OptionColumns:
    """Where a table has its options: in one column of lists, in a column for each option, or nowhere."""

    columns: list[Column]

    @classmethod
    def of(
        cls, table: Table, columns: ProblemColumns, golds: Mapping[int, str], questions: Mapping[int, str]
    ) -> "OptionColumns":
        """Find them. `golds` and `questions` are by the rows' indices."""
        taken = columns.all()
        lists = [column for column in table.find("choices", "options", "answer_choices") if column not in taken]
        free = [name for name in table.names if Column((name,)) not in taken and not table.is_ignored(Column((name,)))]
        singles = _option_columns(free, [*golds.values()])
        if singles and _are_operands(table, singles, golds, questions):
            singles = []
        if len(rivals := [str(column) for column in lists + singles[:1]]) > 1:
            raise AblateError(f"{table.name} has options in both {rivals[0]!r} and {rivals[1]!r}. Rename one of them.")
        return cls(lists or singles)

    def read(self, row: Row) -> Options | None:
        if len(self.columns) > 1:
            row = Row({str(self.columns[0]): [row.read(each, text_of) for each in self.columns]}, row.place)
        return row.read(self.columns[0], _options) if self.columns else None


def gold_letters(
    table: Table, column: Column, golds: Mapping[int, str], options: Mapping[int, Options]
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the multiple-choice golds as letters, under the reading that fits most rows, and the others' faults."""
    rows = {n: (golds[n], own) for n, own in options.items() if golds[n]}
    readings = {"a label": {n: _by_label(gold, own) for n, (gold, own) in rows.items()}}
    readings["an option's text"] = {n: _letter(own.texts, gold) for n, (gold, own) in rows.items()}
    classes = table.class_names.get(str(column), ())
    # A file that names its classes or labels its options does not mean positions.
    if not classes and not any(own.labels for _, own in rows.values()):
        for first in (0, 1):
            names = [str(first + position) for position in range(len(LETTERS))]
            letters = {n: _letter(names[: len(own.texts)], gold) for n, (gold, own) in rows.items()}
            readings[f"a position from {first}"] = letters
    fits = {name: sum(map(bool, letters.values())) for name, letters in readings.items()}
    name, *others = (name for name in readings if fits[name] == max(fits.values()))
    letters = readings[name]
    has_classes = classes and all(len(own.texts) == len(classes) and gold in classes for gold, own in rows.values())
    if fits[name] < len(rows) and has_classes:
        return {n: LETTERS[classes.index(gold)] for n, (gold, _) in rows.items()}, {}
    # Labels come first, even where some options are letters too: there is no plainer way to write an answer.
    for other in others if name != "a label" else ():
        for n, letter in letters.items():
            if letter and (rival := readings[other][n]) and letter != rival:
                raise AblateError(
                    f"{table.rows[n].place}: the answer {quoted(golds[n])} is {letter} as {name}, but "
                    f"{rival} as {other}, and no row settles which is meant. Write every answer as a letter."
                )
    fault = "does not name one of the options in the way that the other rows do. Write every answer as a letter."
    return letters, {n: f"{table.rows[n].place}: the answer {quoted(golds[n])} {fault}" for n in rows if not letters[n]}


def _are_operands(
    table: Table, columns: Sequence[Column], golds: Mapping[int, str], questions: Mapping[int, str]
) -> bool:
    """Return whether columns a, b, c and d hold the numbers that each question was made from, and not its options."""
    if len(folded(columns[0][0])) > 1 or all(map(_ONLY_LETTERS.fullmatch, filter(None, golds.values()))):
        return False
    for n in golds:
        numbers = re.findall(r"\d+(?:\.\d+)?", questions[n])
        if any(str(value).lstrip("-") not in numbers for each in columns if (value := table.rows[n].get(each))):
            return False
    if all(gold in map(str, range(len(columns) + 1)) for gold in golds.values()):
        raise AblateError(
            f"{table.name}: the columns {listed([str(each) for each in columns])} may be options, or the numbers in "
            "each question. If they are options, write every answer as a letter. If not, rename them."
        )
    return True


def _option_columns(names: Sequence[str], golds: Sequence[str]) -> list[Column]:
    """Return columns such as A, B, C or option_1, option_2, in order."""
    by_folded = {re.sub(r"[().\[\]（）．]", "", folded(name)): name for name in names}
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
