"""The one notion of "correct": a task's own verifier, or else its environment, or else the grader."""

import math
from collections.abc import Sequence

from ablate.grading import Attempt, Grade, grade_all
from ablate.plugins.rewards import Logs, UserFunction
from ablate.plugins.trainer_state import TrainerState
from ablate.tasks.prompts import Reply
from ablate.tasks.seeded import SEEDED

VERIFIER_ERROR = Grade(False, rule="verifier", failure="error")


def judge(
    replies: Sequence[Reply], verifier: UserFunction | None, state: TrainerState | None = None, logs: Logs | None = None
) -> list[Grade]:
    """Return a verdict on each reply. A verifier's None or NaN is an error, and its exception is raised."""
    if not verifier and replies and is_judged_by_environment(replies[0]):
        return [
            Grade(bool(reply.conversation and reply.conversation.is_success), rule="environment") for reply in replies
        ]
    if not verifier:
        return grade_all([_attempt(reply) for reply in replies])
    return [
        VERIFIER_ERROR if value is None or math.isnan(value) else Grade(value >= 1, rule="verifier")
        for value in verifier(replies, state, logs)
    ]


def is_judged_by_environment(reply: Reply) -> bool:
    """Return whether the episode's environment gives rewards, or has made a problem that the grader cannot know."""
    return reply.conversation is not None and (
        reply.conversation.total_return is not None or reply.problem.kind == SEEDED
    )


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
