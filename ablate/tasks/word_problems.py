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
ALIKE = 0.3  # the share of their words that two problems with the same numbers must have in common to count as one

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


@cache
def mawps() -> tuple[Problem, ...]:
    """Return each distinct problem of MAWPS, unless a test has it in any wording or its repeats disagree."""
    repeats: dict[str, list[Problem]] = defaultdict(list)
    for index, row in enumerate(read_jsonl(fetch(MAWPS))):
        repeats[_letters(row["input"])].append(Problem(str(index), row["input"].strip(), _gold(row)))
    tested: dict[tuple[float, ...], list[set[str]]] = defaultdict(list)
    tests = [problem.question for name in TESTS for problem in published.problems(name)]
    for question in tests:
        tested[_numbers(question)].append(_words(question))

    def is_tested(question: str) -> bool:
        words = _words(question)
        return any(len(words & other) > ALIKE * len(words | other) for other in tested[_numbers(question)])

    verbatim = set(map(_letters, tests))
    return tuple(
        own[0]
        for letters, own in repeats.items()
        if len({each.gold for each in own}) == 1 and letters not in verbatim and not is_tested(own[0].question)
    )


def _gold(row: Mapping[str, Any]) -> str:
    """Return the answer. MAWPS rounds such as 2/3 to five or ten places, which no right answer would equal."""
    text, exact = str(row["target"]).removesuffix(".0"), Fraction(row["target"]).limit_denominator(20)
    return str(exact) if len(text.partition(".")[2]) >= 5 and abs(exact - row["target"]) < 1e-5 else text


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.casefold()))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(sorted(map(float, _NUMBER.findall(text))))
