"""A grading process. It answers each line of JSON with one, and ends when its input does, as when its parent dies."""

import json
import sys
import warnings

from ablate.grading import choices, extraction
from ablate.grading.equivalence import equivalent
from ablate.grading.limits import CPU_SECONDS, cap_memory, cpu_limit
from ablate.grading.verdict import Attempt, Verdict
from ablate.tasks import countdown

MAX_EXTRACTED_LENGTH = 1000  # of the copy in a verdict


def judge(attempt: Attempt) -> Verdict:
    gold, response, truncated = attempt.gold, attempt.response, attempt.truncated
    if attempt.kind == "choice":
        found = choices.extract(response, truncated)
        correct = found is not None and found.answer == choices.letters(gold)
    elif attempt.kind == "countdown":
        found = extraction.extract_expression(response, truncated)
        correct = found is not None and countdown.solves(gold, found.answer)
    else:
        found = extraction.extract(response, truncated, words=not any(map(str.isdigit, gold)))
        correct = found is not None and equivalent(gold, found.answer)
    return Verdict(correct, found.answer[:MAX_EXTRACTED_LENGTH], found.rule) if found else Verdict(False)


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # a library's print must not pass for a reply
    warnings.simplefilter("ignore")
    cap_memory()
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        try:
            with cpu_limit(CPU_SECONDS):
                reply = vars(judge(Attempt(**json.loads(line))))
        except ImportError as error:
            reply = {"broken": str(error)}
        except Exception:
            reply = vars(Verdict(False, failure="error"))
        print(json.dumps(reply), file=replies, flush=True)
