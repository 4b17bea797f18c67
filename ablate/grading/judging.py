"""The one notion of "correct": a task's own verifier if it has one, and otherwise the grader."""

import math
from collections.abc import Sequence

from ablate.grading import Attempt, Grade, grade_all
from ablate.plugins.rewards import Logs, UserFunction
from ablate.plugins.trainer_state import TrainerState
from ablate.tasks.prompts import Reply

VERIFIER_ERROR = Grade(False, rule="verifier", failure="error")


def judge(
    replies: Sequence[Reply], verifier: UserFunction | None, state: TrainerState | None = None, logs: Logs | None = None
) -> list[Grade]:
    """Return a verdict on each reply. A verifier's None or NaN is an error, and its exception is raised."""
    if not verifier:
        return grade_all([_attempt(reply) for reply in replies])
    return [
        VERIFIER_ERROR if value is None or math.isnan(value) else Grade(value >= 1, rule="verifier")
        for value in verifier(replies, state, logs)
    ]


def _attempt(reply: Reply) -> Attempt:
    problem = reply.problem
    return Attempt(
        gold=problem.gold,
        response=reply.whole,
        truncated=reply.truncated,
        kind=problem.kind,
        other_golds=problem.other_golds,
        item=problem.item,
        question=problem.question,
    )
