"""The one grader, for rewards and for evaluation."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ablate.tasks.extraction import extract

# Raise this when a verdict can change. It is part of every cell's and evaluation's identity.
GRADER_VERSION = 1

MAX_ANSWER_LENGTH = 300
# Towers of powers, long exponents and big factorials. math-verify's time-out cannot interrupt them inside C code.
_HUGE = re.compile(r"\^\s*(?:[{(][^})]*|\w+\s*)\^|\^\W*\d{5}|\d[eE]\+?\d{5}|\d{5}\W*!|!\W*!")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:, ?\d{3})+(?:\.\d+)?")


@dataclass(frozen=True)
class Verdict:
    correct: bool
    extracted: str | None
    rule: str | None


def grade(gold: str, response: str, truncated: bool = False) -> Verdict:
    found = extract(response, truncated)
    if found is None:
        return Verdict(False, None, None)
    return Verdict(_equivalent(_normalised(gold), _normalised(found.answer)), found.answer, found.rule)


def _normalised(answer: str) -> str:
    # Under the antlr version that Hydra pins, math-verify fails on \%.
    answer = re.sub(r"\\?[%$]|\\[()!]", "", answer).replace("{,}", ",").replace("**", "^").strip()
    return re.sub(", ?", "", answer) if _THOUSANDS.fullmatch(answer) else answer


@lru_cache(maxsize=4096)
def _equivalent(gold: str, answer: str) -> bool:
    if len(answer) > MAX_ANSWER_LENGTH or _HUGE.search(answer):
        return gold == answer

    from math_verify import LatexExtractionConfig, parse, verify  # brings sympy, which is slow to import

    # math-verify finds nothing in bare LaTeX, and `verify` is not symmetric: the gold comes first.
    expected, given = (parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()]) for text in (gold, answer))
    return bool(verify(expected, given))
