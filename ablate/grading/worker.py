"""A grading subprocess, which answers each attempt with a verdict."""

import warnings
from multiprocessing.connection import Connection

from ablate.grading import choices, extraction, gym
from ablate.grading.echoes import echoes_question
from ablate.grading.equivalence import equivalent
from ablate.grading.limits import CPU_SECONDS, cap_memory, cpu_limit
from ablate.grading.repairs import repaired
from ablate.grading.verdict import Attempt, Grade
from ablate.system.errors import AblateError
from ablate.tasks import countdown
from ablate.tasks.thinking import after_thinking

MAX_EXTRACTED_LENGTH = 1000  # of the copy in a verdict


def judge(attempt: Attempt) -> Grade:
    """Extract the answer from the response, and compare it with the gold answer."""
    golds, truncated = (attempt.gold, *attempt.other_golds), attempt.truncated
    response = repaired(after_thinking(attempt.response), truncated)
    if attempt.item:
        found = gym.final_answer(response, truncated, attempt.gold)
        correct = found is not None and gym.is_right(attempt.item, attempt.gold, found.answer)
    elif attempt.kind == "choice":
        found = choices.extract(response, truncated)
        correct = found is not None and found.answer in map(choices.letters, golds)
        if option_text := choices.accepted_text(attempt.other_golds):
            written = extraction.extract(response, truncated, words=not any(map(str.isdigit, option_text)))
            if written and (found is None or (written.rule == "box" and found.rule != "box")):
                found, correct = written, equivalent(option_text, written.answer)
    elif attempt.kind == "countdown":
        found = extraction.extract_expression(response, truncated)
        correct = found is not None and countdown.solves(attempt.gold, found.answer)
    else:
        found = extraction.extract(response, truncated, words=any(not any(map(str.isdigit, gold)) for gold in golds))
        correct = found is not None and any(
            equivalent(gold, found.answer) and not echoes_question(attempt.question, gold, found.answer)
            for gold in golds
        )
    return Grade(correct, found.answer[:MAX_EXTRACTED_LENGTH], found.rule) if found else Grade(False)


def serve(connection: Connection) -> None:
    warnings.simplefilter("ignore")
    cap_memory()
    connection.send("ready")
    while True:
        attempt = connection.recv()
        reply: Grade | AblateError
        try:
            with cpu_limit(CPU_SECONDS):
                reply = judge(attempt)
        except ImportError as error:  # every answer would otherwise count as an error
            reply = AblateError(f"The grader cannot load a library: {error}. Reinstall ablate.")
        except Exception:
            reply = Grade(False, failure="error")
        connection.send(reply)
