"""Decide whether an answer equals the gold. Lists, sets and intervals are matched here, and `values` compares parts."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ablate.grading.choices import letters
from ablate.grading.notation import TEXT, normalised, unwrapped, without_spaces, without_thousands_commas
from ablate.grading.shapes import Shape, shape
from ablate.grading.values import same_relation, same_value

MAX_LENGTH = 1000
MAX_BRACKETS_IN_A_ROW = 20
_UNORDERED = ("list", "either", "set")
_DECIMAL_COMMA = re.compile(r"(?P<before>[^\d,(\[{]*)(?P<whole>\d+(?:\.\d{3})*)(?:,|\{,\})(?P<rest>\d+[^\d,]*)")


def equivalent(gold: str, answer: str) -> bool:
    """Return whether an extracted answer equals the gold, in any notation."""
    if max(len(gold), len(answer)) > MAX_LENGTH or re.search(rf"[(\[{{]{{{MAX_BRACKETS_IN_A_ROW}}}", answer):
        return gold.strip() == answer.strip()
    gold, answer = normalised(gold), normalised(answer)
    if not gold or not answer:
        return False
    if without_spaces(gold) == without_spaces(answer):
        return True
    if re.fullmatch(r"\(?[A-H]\)?(?:, ?[A-H])*", unwrapped(gold)) and (chosen := letters(answer)):
        return chosen == letters(gold)  # a multiple-choice question in a set of open ones
    answers = [*_readings(answer), *_with_decimal_comma(answer)]
    return any(_same_shape(expected, given) for expected in _readings(gold) for given in answers)


def _with_decimal_comma(text: str) -> list[Shape]:
    """Return the reading of `2,74` or `1.200,5` as a decimal, if that is all the digits. `2,740` is thousands."""
    match = _DECIMAL_COMMA.fullmatch(text)
    if not match or without_thousands_commas(text) != text:
        return []
    return [shape(f"{match['before']}{match['whole'].replace('.', '')}.{match['rest']}")]


def _readings(text: str) -> list[Shape]:
    """Return each way to read the commas: `24,112` is one number or two, `1,000` is one, and `(1,250)` is two."""
    if (whole := TEXT.fullmatch(text)) and re.search(r"[\d,]", whole[1]):
        text = whole[1].strip(" ~.")
    joined = without_thousands_commas(text)
    if joined == text or re.search(r"\d,0\d\d|, |\\frac\{[^{}]*(?:\}\{[^{}]*)?,", text):
        return [shape(joined)]
    return [shape(text)] if re.match(r"[(\[]|\\\{", text) else [shape(joined), shape(text)]


def _same_shape(gold: Shape, answer: Shape) -> bool:
    if gold.form == answer.form == "value":
        return same_value(gold.text, answer.text)
    if gold.name and answer.name and gold.name.lower() != answer.name.lower():
        return False
    if _repeats_a_solution(gold, answer):
        matches = [[_same_shape(expected, given) for expected in gold.parts] for given in answer.parts]
        return all(map(any, matches)) and all(map(any, zip(*matches, strict=True)))
    if "value" in (gold.form, answer.form):
        if answer.form == "either":  # "1/2 or 0.5" is not a hedge
            return all(_same_shape(gold, part) for part in answer.parts)
        if answer.form == "set" and len(answer.parts) == 1:
            return _same_shape(gold, answer.parts[0])
        if gold.form == "set" and len(gold.parts) == 1:
            return _same_shape(gold.parts[0], answer)
        return same_relation(gold.text, answer.text)
    if len(gold.parts) != len(answer.parts):
        return False
    if gold.form in _UNORDERED and _has_names(gold) and not _has_names(answer):  # `a = 1, b = 2` is not `2, 1`
        return answer.form in ("list", "blanks", "()") and _in_order(gold, answer)
    if gold.form in _UNORDERED:
        return answer.form in (*_UNORDERED, "blanks") and _in_any_order(gold.parts, answer.parts)
    if gold.form == "union":
        return answer.form in ("union", "list", "either") and _in_any_order(gold.parts, answer.parts)
    if gold.form == "blanks":
        return answer.form in ("blanks", "list", "()") and _in_order(gold, answer)
    # A tuple may come without its brackets. An interval may not.
    is_tuple = gold.form == "()" and not re.search(r"infty|[<>]|\\in", gold.text)
    if is_tuple and answer.form == "list":
        names = [part.name or "" for part in answer.parts]
        if all(names) and not _has_names(answer):  # `x = 2, x = 3` are two solutions
            return False
        if set(names) <= set("xyz"):
            answer = replace(answer, parts=tuple(sorted(answer.parts, key=lambda part: part.name or "")))
        return _in_order(gold, answer)
    return answer.form == gold.form and _in_order(gold, answer)


def _repeats_a_solution(gold: Shape, answer: Shape) -> bool:
    """Return whether the answer lists one solution twice, where the gold does not count how often each occurs."""
    if gold.form not in _UNORDERED or answer.form not in _UNORDERED or _has_names(gold):
        return False
    return _has_repeats(answer) and not _has_repeats(gold)


def _has_repeats(several: Shape) -> bool:
    return len({without_spaces(part.text) for part in several.parts}) < len(several.parts)


def _has_names(several: Shape) -> bool:
    return len({part.name for part in several.parts} - {None}) == len(several.parts) > 1


def _in_order(gold: Shape, answer: Shape) -> bool:
    return all(map(_same_shape, gold.parts, answer.parts))


def _in_any_order(gold: Sequence[Shape], answer: Sequence[Shape]) -> bool:
    left = list(answer)
    for expected in gold:
        # Parts with equal text are tried first: that is quick, and keeps looser matches free for other parts.
        candidates = sorted(left, key=lambda given: given.text != expected.text)
        if (match := next((given for given in candidates if _same_shape(expected, given)), None)) is None:
            return False
        left.remove(match)
    return True
