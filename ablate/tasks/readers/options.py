"""The options of multiple-choice problems, and which of them an answer names."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks.problems import with_options
from ablate.tasks.readers.columns import folded
from ablate.tasks.readers.table import CellError, quoted
from ablate.tasks.readers.values import is_blank, text_of, unpacked

LISTS = ("choices", "options", "answer_choices")
LETTERS = "ABCDEFGHIJK"  # as many as the grader knows

_LABELLED = re.compile(r"\(?([A-K])\s?[.):．]\s*(.+)", re.DOTALL)
_LETTERS = re.compile(r"\(?[A-Ka-k][.)]?|[A-K](?:[\s,;、]*[A-K])+")
_SPELLING = str.maketrans("):．", "...", " \t\n")


class Options(NamedTuple):
    texts: list[str]
    labels: Sequence[str]  # what the file's answers call them


def option_columns(names: Sequence[str], answers: Sequence[str]) -> list[str]:
    """Columns such as A, B, C or option_1, option_2, in order."""
    by_folded = {folded(name): name for name in names}
    for prefix in ("option", "choice", "answer", ""):
        for labels in [LETTERS.lower(), *([range(12), range(1, 12)] if prefix in ("option", "choice") else [])]:
            keys = [f"{prefix}{label}" for label in labels]
            count = next((index for index, key in enumerate(keys) if key not in by_folded), len(keys))
            found = [by_folded[key] for key in keys[:count]]
            # a, b and c may as well be the numbers that a question was made from.
            is_plain = prefix or count > 3 or (count == 3 and found[0].isupper())
            if count > 1 and (is_plain or (any(answers) and all(map(_LETTERS.fullmatch, filter(None, answers))))):
                return found
    return []


def options_of(value: Any) -> Options | None:
    """From a list of texts or of {label, text}, from {label: text}, or from ARC's {label: […], text: […]}."""
    if is_blank(value := unpacked(value)):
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
    if not isinstance(labels, list) or len(labels) < len(texts) or not all(label is not None for label in labels):
        return Options(texts, LETTERS[: len(texts)])
    # In the order of their labels, so that the file's B stays B.
    pairs = list(zip((text_of(label).upper() for label in labels), texts, strict=False))
    if sorted(label for label, _ in pairs) == list(LETTERS[: len(texts)]):
        pairs.sort()
    return Options([text for _, text in pairs], [label for label, _ in pairs])


def asked_with(question: str, options: Options) -> str:
    """The question with its options, unless it lists them already."""
    bare = question.translate(_SPELLING)
    lines = (f"{letter}.{text}".translate(_SPELLING) for letter, text in zip(LETTERS, options.texts, strict=False))
    return question if all(line in bare for line in lines) else with_options(question, options.texts)


def letters_of(
    answers: dict[int, tuple[str, Options]], classes: Sequence[str], place: Callable[[int], str]
) -> dict[int, str]:
    """Each row's answer as letters, under the only reading that fits every row. `classes` are a ClassLabel's names."""
    # Letters come first, even where some options are letters too: there is no plainer way to write an answer.
    by_label = {index: _by_label(*answer) or "" for index, answer in answers.items()}
    if all(by_label.values()):
        return by_label
    misfit = next(index for index, letter in by_label.items() if not letter)
    readings: dict[str, Callable[[str, Options], str | None]] = {
        "an option's text": lambda answer, options: _letter(options.texts, answer),
        "a position from 0": lambda answer, options: _letter([str(n) for n in range(len(options.texts))], answer),
        "a position from 1": lambda answer, options: _letter([str(n + 1) for n in range(len(options.texts))], answer),
    }
    # A file that labels its options has said what its answers mean.
    if classes or any(not isinstance(options.labels, str) for _, options in answers.values()):
        del readings["a position from 0"], readings["a position from 1"]
    fits: dict[str, dict[int, str]] = {}
    for name, read in readings.items():
        letters = {}
        for index, (answer, options) in answers.items():
            if (letter := read(answer, options)) is None:
                misfit = max(misfit, index)
                break
            letters[index] = letter
        else:
            fits[name] = letters
    if not fits and classes and all(len(options.texts) == len(classes) for _, options in answers.values()):
        return {index: LETTERS[classes.index(answer)] for index, (answer, _) in answers.items()}
    if not fits:
        raise AblateError(
            f"{place(misfit)}: the answer {quoted(answers[misfit][0])} does not name one of the options in the way "
            "that the other rows do. Write every answer as a letter."
        )
    (name, letters), *others = fits.items()
    for other, rival in others:
        if letters != rival:
            index = next(index for index in letters if letters[index] != rival[index])
            raise AblateError(
                f"{place(index)}: the answer {quoted(answers[index][0])} is {letters[index]} as {name}, but "
                f"{rival[index]} as {other}, and no row settles which is meant. Write every answer as a letter."
            )
    return letters


def _by_label(answer: str, options: Options) -> str | None:
    if (labelled := _LABELLED.fullmatch(answer)) and _letter(options.texts, labelled[2]) == labelled[1]:
        return labelled[1]
    labels = re.findall("[A-K]", answer.upper()) if _LETTERS.fullmatch(answer) else [answer.upper()]
    letters = {_letter(list(options.labels), label) or "" for label in labels}
    return ", ".join(sorted(letters)) if all(letters) and len(letters) == len(labels) else None


def _letter(names: list[str], answer: str) -> str | None:
    return LETTERS[names.index(answer)] if names.count(answer) == 1 else None
