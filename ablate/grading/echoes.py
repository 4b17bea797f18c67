"""Recognise an answer that hands back the question's own calculation. It has the right value, and answers nothing."""

import re

from ablate.grading.notation import join_thousands, normalised

_NUMBER = r"\d+(?:\.\d+)?"
_OPERATOR = r"(?:[-+*/^]|\\times|\\cdot|\\div|x(?= ?\d))"
_CALCULATION = re.compile(rf"{_NUMBER}(?:[ )}}!]{{0,9}}{_OPERATOR}[ ({{-]{{0,9}}{_NUMBER})+")


def echoes_question(question: str, gold: str, answer: str) -> bool:
    """Return whether a number is asked for, and the answer ends in a calculation with the numbers of the question's."""
    if not re.fullmatch(rf"-?{_NUMBER}", join_thousands(gold)):
        return False
    result = join_thousands(normalised(re.split(r"=|≈|\\approx", answer)[-1]))
    is_fraction = "." in gold and re.fullmatch(r"-?\d+ ?/ ?\d+", result)
    if is_fraction or not _CALCULATION.search(result):
        return False
    calculations = _CALCULATION.findall(join_thousands(normalised(question)))
    return _numbers(result) in map(_numbers, calculations)


def _numbers(calculation: str) -> list[str]:
    return sorted(re.findall(_NUMBER, calculation))
