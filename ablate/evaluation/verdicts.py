"""The verdicts on an evaluation's answers, as they are stored."""

from collections.abc import Sequence
from typing import Any

from ablate.grading import Grade
from ablate.grading.judging import VERIFIER_ERROR, is_judged_by_environment, judge
from ablate.plugins.rewards import UserFunction
from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Reply


def verifier_seed(seed: int, problem: Problem, sample: int) -> int:
    return derive_seed(seed, "verifier", problem.id, sample)


def verdict_fields(replies: Sequence[Reply], verifier: UserFunction | None) -> list[dict[str, Any]]:
    """Return each reply's verdict as it is stored. Where a verifier failed, it holds all that a second try needs."""
    if not verifier and replies and is_judged_by_environment(replies[0]):
        return [{**vars(verdict), "grader_version": None} for verdict in judge(replies, None)]
    if not verifier:
        return [verdict.fields() for verdict in judge(replies, None)]
    try:
        verdicts = judge(replies, verifier)
    except AblateError as error:
        warn(f"{error} Trying each answer alone.")
        verdicts = [_alone(verifier, reply) for reply in replies]
    return [
        {**vars(verdict), "grader_version": None}
        | ({"completion_ids": list(reply.tokens), "opening": reply.opening} if verdict.failure else {})
        for reply, verdict in zip(replies, verdicts, strict=True)
    ]


def _alone(verifier: UserFunction, reply: Reply) -> Grade:
    try:
        return judge([reply], verifier)[0]
    except AblateError:
        return VERIFIER_ERROR
