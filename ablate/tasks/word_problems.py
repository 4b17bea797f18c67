"""MAWPS, ASDiv and SVAMP: word problems that people wrote, and that small models can sometimes solve."""

import re
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from typing import Any

from ablate.system.files import read_jsonl
from ablate.tasks import published
from ablate.tasks.downloads import fetch
from ablate.tasks.problems import Problem

MAWPS = published.in_qwen("mawps", "00ffe31161be8623a3d36741830edbba87a3aee0109f693810fe40b9d5d91b8b")
TESTS = ("asdiv", "svamp")
# Two problems count as one if they have over this share of their words in common, and the same numbers, answer or both.
ALIKE = {"numbers": 0.3, "answer": 0.5, "both": 0.15}

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_SPELLED = {
    word: number
    for words, numbers in [
        ("one two three four five six seven eight nine ten eleven twelve", range(1, 13)),
        ("thirteen fourteen fifteen sixteen seventeen eighteen nineteen", range(13, 20)),
        ("twenty thirty forty fifty sixty seventy eighty ninety", range(20, 100, 10)),
    ]
    for word, number in zip(words.split(), numbers, strict=True)
}


@cache
def mawps() -> tuple[Problem, ...]:
    """Return MAWPS without the problems that reword a test problem or an earlier one, or whose repeats disagree."""
    rows = enumerate(read_jsonl(fetch(MAWPS)))
    problems = [Problem(str(index), row["input"].strip(), _gold(row)) for index, row in rows]
    golds: dict[str, set[str]] = defaultdict(set)
    for problem in problems:
        golds[_letters(problem.question)].add(problem.gold)
    seen = _Seen()
    for name in TESTS:
        for problem in published.problems(name):
            seen.add(problem)
    return tuple(each for each in problems if seen.add(each) and len(golds[_letters(each.question)]) == 1)


class _Seen:
    """The words of the problems so far, by their numbers and by their answers."""

    def __init__(self) -> None:
        self._words: dict[object, list[set[str]]] = defaultdict(list)

    def add(self, problem: Problem) -> bool:
        """Remember a problem, and return whether it is no rewording of an earlier one."""
        words, numbers, is_new = _words(problem.question), _numbers(problem.question), True
        for kind, same in {"numbers": numbers, "answer": problem.gold, "both": (numbers, problem.gold)}.items():
            is_new &= not any(len(words & other) > ALIKE[kind] * len(words | other) for other in self._words[same])
            self._words[same].append(words)
        return is_new


def _gold(row: Mapping[str, Any]) -> str:
    """Return the answer. MAWPS rounds such as 2/3 to five or ten places, which no right answer would equal."""
    text, exact = str(row["target"]).removesuffix(".0"), Fraction(row["target"]).limit_denominator(20)
    return str(exact) if len(text.partition(".")[2]) >= 5 and abs(exact - row["target"]) < 1e-5 else text


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.casefold())) - set(_SPELLED)


def _numbers(text: str) -> frozenset[float]:
    """Return the numbers in digits and in words. 1 is left out, since "one" is often no number."""
    digits = [float(each.replace(",", "")) for each in _NUMBER.findall(text)]
    spelled = [_SPELLED[word] for word in re.findall(r"[a-z]+", text.casefold()) if word in _SPELLED]
    return frozenset([*digits, *spelled]) - {1}
