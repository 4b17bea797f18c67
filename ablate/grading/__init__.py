"""The one grader, for rewards and for evaluation. docs/grading.md states its rules."""

from collections.abc import Sequence

from ablate.grading.pool import POOL
from ablate.grading.verdict import GRADER_VERSION, Attempt, Grade

__all__ = ["GRADER_VERSION", "Attempt", "Grade", "grade", "grade_all"]


def grade_all(attempts: Sequence[Attempt]) -> list[Grade]:
    """Return a verdict for each attempt. The grading runs in worker processes, so no text can hang the caller."""
    distinct = list(dict.fromkeys(attempts))
    verdicts = dict(zip(distinct, POOL.map(distinct), strict=True))
    return [verdicts[attempt] for attempt in attempts]


def grade(gold: str, response: str, truncated: bool = False, kind: str = "math") -> Grade:
    return grade_all([Attempt(gold, response, truncated, kind)])[0]
