"""Judge an answer to a task of reasoning-gym with that task's own scorer."""

import json
import os
import re
import sys
from ast import literal_eval
from copy import deepcopy
from functools import cache
from typing import Any

from ablate.grading.extraction import Extracted, extract
from ablate.grading.limits import cpu_limit
from ablate.tasks import gym
from ablate.tasks.boxes import marked

NONSENSE = "zzq qzz"
_EFFECTS = ("os.", "subprocess.", "socket.", "shutil.", "ctypes.", "signal.", "webbrowser.")
_HARMLESS = ("os.listdir", "os.scandir")
_scoring: list[bool] = []  # not empty while a scorer runs


def final_answer(response: str, truncated: bool, gold: str) -> Extracted | None:
    """Return the marked answer as it is written. Without a mark, that of a maths problem or else the whole reply."""
    if answer := marked(response):
        return Extracted(re.sub(r"^\\text(?:bf|tt)?\{([^{}]*)\}$", r"\1", answer), "box")
    if len(gold.split()) == 1:
        return extract(response, truncated, words=not re.search(r"\d", gold))
    return Extracted(response.strip(), "stated") if response.strip() and not truncated else None


def is_right(item: str, gold: str, answer: str) -> bool:
    """Return whether the answer scores 1. Less is partial credit, which mostly rewards being short.

    A scorer that refuses the gold or accepts nonsense cannot judge the problem. The answer must then be the gold.
    """
    task, options, entry = literal_eval(item)
    with cpu_limit(None):  # importing it takes seconds
        scorer = _scorer(task, json.dumps(options))
    if gold and (not _scores_1(scorer, entry, gold) or _scores_1(scorer, entry, NONSENSE)):
        return answer.casefold().split() == gold.casefold().split()
    return _scores_1(scorer, entry, answer)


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
