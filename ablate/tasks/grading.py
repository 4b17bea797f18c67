"""The one grader, for rewards and for evaluation."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ablate.tasks.extraction import extract
from ablate.tasks.notation import NUMBER, bare_number, is_not_one_number, tidy

# Raise this when a verdict can change. It is part of every cell's and evaluation's identity.
GRADER_VERSION = 1

MAX_ANSWER_LENGTH = 300
# Towers of powers, long exponents and big factorials. math-verify's time-out cannot interrupt them inside C code.
_HUGE = re.compile(r"\^\s*(?:[{(][^})]*|\w+\s*)\^|\^\W*\d{5}|\d[eE]\+?\d{5}|\d{5}\W*!|!\W*!")


@dataclass(frozen=True)
class Verdict:
    correct: bool
    extracted: str | None
    rule: str | None


def grade(gold: str, response: str, truncated: bool = False) -> Verdict:
    found = extract(response, truncated)
    if found is None:
        return Verdict(False, None, None)
    return Verdict(_equivalent(tidy(gold).strip(), tidy(found.answer).strip()), found.answer, found.rule)


@lru_cache(maxsize=4096)
def _equivalent(gold: str, answer: str) -> bool:
    answer = answer.replace("**", "^")
    if len(answer) > MAX_ANSWER_LENGTH or _HUGE.search(answer):
        return gold == answer
    if NUMBER.fullmatch(gold):
        if number := bare_number(answer):
            answer = number  # math-verify knows some units, and would multiply by the others
        elif is_not_one_number(answer):
            return False

    from math_verify import LatexExtractionConfig, parse, verify  # brings sympy, which is slow to import

    # math-verify finds nothing in bare LaTeX, and `verify` is not symmetric: the gold comes first.
    expected, given = (parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()]) for text in (gold, answer))
    return bool(verify(expected, given))
