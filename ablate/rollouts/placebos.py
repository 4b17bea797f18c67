"""Placebo rewards: what training is told is correct, under each `reward.control`."""

from collections.abc import Sequence

from ablate.grading import Attempt, Grade, grade_all
from ablate.system.seeds import uniform
from ablate.tasks.boxes import marked
from ablate.tasks.prompts import Reply
from ablate.tasks.thinking import after_thinking

WITHOUT_VERDICT = ("random", "format")  # the placebos that need no grader
_NAME_NO_ANSWER = ("verifier", "environment")  # the rules of such verdicts


def seen_as_correct(
    control: str, replies: Sequence[Reply], verdicts: Sequence[Grade], formatted: Sequence[bool], group_size: int
) -> list[bool]:
    """Return which replies count as correct. The replies of a group stand together."""
    if control == "none":
        return [verdict.correct for verdict in verdicts]
    if control == "random":
        return [uniform(reply.seed, "placebo") < 0.5 for reply in replies]
    if control == "format":
        return list(formatted)
    answers = [_answer(*each) for each in zip(replies, verdicts, strict=True)]
    if control == "flipped":
        return [bool(answer) and not verdict.correct for answer, verdict in zip(answers, verdicts, strict=True)]
    groups = [slice(start, start + group_size) for start in range(0, len(replies), group_size)]
    by_value = all(verdict.rule not in _NAME_NO_ANSWER for verdict in verdicts)
    return [each for group in groups for each in _with_the_majority(replies[group], answers[group], by_value)]


def _answer(reply: Reply, verdict: Grade) -> str | None:
    """Return the reply's answer, if it is readable. A verifier names none, so that is what is marked, or else all."""
    if verdict.failure or verdict.rule not in _NAME_NO_ANSWER:
        return None if verdict.failure else verdict.extracted
    conclusion = after_thinking(reply.whole)
    return marked(conclusion) or (None if reply.truncated else conclusion.strip())


def _with_the_majority(group: Sequence[Reply], answers: Sequence[str | None], by_value: bool) -> list[bool]:
    """Return which replies have the most common answer, or the first of several. `by_value` has 0.5 agree with 1/2."""
    candidates, kind = list(dict.fromkeys(filter(None, answers))), group[0].problem.kind
    agreeing = {candidate: [answer == candidate for answer in answers] for candidate in candidates}
    if by_value and kind in ("math", "choice"):
        pairs = [
            (candidate, index)
            for candidate in candidates
            for index, same in enumerate(agreeing[candidate])
            if answers[index] and not same
        ]
        attempts = [Attempt(candidate, group[i].whole, group[i].truncated, kind) for candidate, i in pairs]
        for (candidate, index), verdict in zip(pairs, grade_all(attempts), strict=True):
            agreeing[candidate][index] = verdict.correct
    return max(agreeing.values(), key=sum, default=[False] * len(group))
