"""Judge an answer to a task of reasoning-gym: by the gold in any notation, and else by the task's own scorer.

Many scorers take only one notation, and some skip what they cannot parse. So an answer reaches them without its markup,
and their approval counts only if they have read all of it.
"""

import json
import os
import re
import sys
from ast import literal_eval
from collections.abc import Callable
from copy import deepcopy
from fractions import Fraction
from functools import cache, partial
from typing import Any

from ablate.grading.equivalence import equivalent
from ablate.grading.extraction import ANNOUNCEMENT, Extracted, extract
from ablate.grading.limits import cpu_limit
from ablate.grading.notation import NUMBER, join_thousands
from ablate.grading.plain_text import as_python, as_text, tokens, without_fences
from ablate.tasks import countdown, gym
from ablate.tasks.boxes import marked

NONSENSE = "zzq qzz"
MAX_RELATIVE_ERROR = Fraction(1, 100)  # of a decimal that a scorer accepts. One task asks for three significant digits
MAX_CUTS = 50  # from either end of an answer, at which a scorer is tried on a part of it

# Their answer is a calculation with the given numbers. The scorer of puzzle24 takes any four numbers.
_CALCULATIONS = ("countdown", "puzzle24")
_ONE_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?(?:/\d+)?) ?(?:°|days?)?")
_HEDGE = re.compile(r"\b(?:or|not|maybe|perhaps|possibly|either|else)\b", re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"\s*[\n,;|]\s*|(?<=[\w)\]]) +(?:/ +)?(?=-?[\w(\[])")
_EFFECTS = ("os.", "subprocess.", "socket.", "shutil.", "ctypes.", "signal.", "webbrowser.")
_HARMLESS = ("os.listdir", "os.scandir")
_scoring: list[bool] = []  # not empty while a scorer runs

Accepts = Callable[[str], bool]


def final_answer(response: str, truncated: bool, gold: str) -> Extracted | None:
    """Return the marked answer as it is written. Without a mark, that of a maths problem or else the whole reply."""
    if answer := marked(response):
        return Extracted(re.sub(r"^\\text(?:bf|tt)?\{([^{}]*)\}$", r"\1", answer), "box")
    is_number = bool(_ONE_NUMBER.fullmatch(as_text(gold)))
    if is_number or re.fullmatch(r"[^\W\d]+(?:-[^\W\d]+)*", gold):
        return extract(response, truncated, words=not is_number)
    stated = ANNOUNCEMENT.split(response)[-1].strip().removeprefix("**").strip()
    return Extracted(stated, "stated") if stated and not truncated else None


def is_right(item: str, gold: str, answer: str) -> bool:
    """Return whether the answer is the gold, or another solution that scores 1. Less mostly rewards being short."""
    task, options, entry = literal_eval(item)
    with cpu_limit(None):  # importing it takes seconds
        accepts = partial(_scores_1, _scorer(task, json.dumps(options)), entry)
    if task in _CALCULATIONS:
        return countdown.solves(gold, as_text(answer))
    text = as_text(answer)
    is_hedged = len(_HEDGE.findall(text)) > len(_HEDGE.findall(gold))
    if number := _ONE_NUMBER.fullmatch(as_text(gold)):
        return not is_hedged and _is_right_number(number[1], without_fences(answer), accepts)
    if gold and _is_the_gold(as_text(gold), text):
        return True
    if is_hedged or (gold and not _can_judge(gold, accepts)):
        return False
    spellings = dict.fromkeys([answer, text, as_python(text)])
    accepted = next(filter(accepts, spellings), None)
    return accepted is not None and not _has_unread_part(gold, accepted, accepts)


def _is_right_number(gold: str, answer: str, accepts: Accepts) -> bool:
    """Return whether the answer is one number, and the right one. A calculation is none: it may be the question."""
    result = re.sub(r"(?<=[a-z]) ?\^[23]\b", "", re.split(r"=|\bapprox\b", as_text(answer))[-1])  # the 2 of cm^2
    number, *others = re.findall(NUMBER, join_thousands(result)) or [gold]  # "five" has no digits
    if others or re.search(r"/0+$|[eE][-+]?\d{4}", number) or not equivalent(number, answer):
        return False
    if "/" in gold:  # these tasks ask for lowest terms
        return str(number) == gold
    expected = Fraction(gold)
    if re.fullmatch(r"-?\d+", gold):
        return "/" not in number and Fraction(number) == expected
    numerator, _, denominator = number.partition("/")
    error = abs(Fraction(numerator) / int(denominator or 1) - expected)
    if not error and not denominator:
        return True
    return error <= MAX_RELATIVE_ERROR * abs(expected) and accepts(number)


def _is_the_gold(gold: str, answer: str) -> bool:
    """Return whether two plain texts agree but for spaces and separators. Case counts only in words of mixed case."""
    if len(gold.split()) == 1 or gold.isupper() or gold.islower():
        gold, answer = gold.casefold(), answer.casefold()
    return tokens(gold) == tokens(answer)


def _can_judge(gold: str, accepts: Accepts) -> bool:
    """Return whether a scorer accepts the gold, and neither nonsense nor the gold with other decimals."""
    shifted = re.sub(r"\d+\.\d+", lambda decimal: str(float(decimal[0]) + 0.5), gold)
    return accepts(gold) and not accepts(NONSENSE) and (shifted == gold or not accepts(shifted))


def _has_unread_part(gold: str, answer: str, accepts: Accepts) -> bool:
    """Return whether the scorer also accepts the answer without its end, or without values at its start."""
    if gold and answer.startswith(gold) and re.search(r"\w", answer.removeprefix(gold)):
        return True
    cuts = list(_BETWEEN_VALUES.finditer(answer))
    starts = [answer[: cut.start()] for cut in cuts[-MAX_CUTS:] if re.search(r"\w", answer[cut.end() :])]
    ends = [answer[cut.end() :] for cut in cuts[:MAX_CUTS] if re.search(r"\d", answer[: cut.start()])]
    return any(map(accepts, [*starts, *ends]))


def _scores_1(scorer: Any, entry: dict[str, Any], answer: str) -> bool:
    _scoring.append(True)
    try:
        return bool(scorer.score_answer(answer, deepcopy(entry)) >= 1)
    except (Exception, SystemExit):  # several scorers raise on an answer that they cannot parse
        return False
    finally:
        _scoring.clear()


@cache
def _scorer(task: str, options: str) -> Any:
    sys.addaudithook(_refuse_effects)
    sys.dont_write_bytecode = True
    return gym.create(task, json.loads(options))


def _refuse_effects(event: str, arguments: tuple[Any, ...]) -> None:
    """Keep an answer from writing files or starting programs. Some scorers pass it to Python's `eval`."""
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if _scoring and (writes or (event.startswith(_EFFECTS) and event not in _HARMLESS)):
        raise PermissionError(f"A scorer may not cause {event}.")
