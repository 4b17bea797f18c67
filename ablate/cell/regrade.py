"""Bring a cell's stored evaluations up to date, without generating."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ablate.cell.plan import Plan
from ablate.evaluation.scores import scores
from ablate.evaluation.spec import BLOCK_SIZE, Evaluation
from ablate.evaluation.verdicts import verdict_fields, verifier_seed
from ablate.grading import GRADER_VERSION, Attempt, grade_all
from ablate.store.folder import CellFolder, Row
from ablate.store.outdated_scores import with_flaw
from ablate.tasks.prompts import Reply

_LABELS: tuple[str, ...] = ("model", "objective", "seed", "label")

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Change:
    """An evaluation's entry before and after it was graded again."""

    before: Row
    after: Row
    verdicts: int  # how many differ


def is_outdated(folder: CellFolder) -> bool:
    """Return whether an older grader judged any of the cell's answers."""
    versions = [entry["grader_version"] for entry in (*folder.evaluations().values(), *folder.step_evaluations())]
    return any(version is not None and version < GRADER_VERSION for version in versions)


def regrade(folder: CellFolder) -> list[Change]:
    """Grade the cell's answers again. A verifier's verdicts stay, since it needs the columns of the user's file."""
    folder.check_format()
    with folder.locked():
        return _rewrite(folder, partial(_regraded, folder))


def record_overlap(plan: Plan) -> None:
    """Record the overlap with training in the stored evaluations that the plan asks for, where that is news.

    This also clears an earlier release's score that looks wrong, but is what the plan's settings ask for.
    """
    overlaps = {evaluation.key: evaluation.overlap for evaluation in (*plan.evaluations, *plan.step_evaluations)}

    def is_news(entry: Row) -> bool:
        if entry["key"] not in overlaps:
            return False
        return overlaps[entry["key"]] > entry.get("overlap", 0) or "flaw" in with_flaw(plan.folder, entry)

    def recorded(entry: Row) -> Change:
        after = {**entry, "overlap": overlaps[entry["key"]]} if is_news(entry) else entry
        return Change(before=entry, after=after, verdicts=0)

    if any(map(is_news, (*plan.folder.evaluations().values(), *plan.folder.step_evaluations()))):
        with plan.folder.locked(wait=False):
            _rewrite(plan.folder, recorded)


def has_errors(plan: Plan) -> bool:
    """Return whether the grader or a verifier failed on stored answers to the evaluations that are asked for."""
    keys = {evaluation.key for evaluation in (*plan.evaluations, *plan.step_evaluations)}
    entries = (*plan.folder.evaluations().values(), *plan.folder.step_evaluations())
    return any(entry.get("errors") and entry["key"] in keys for entry in entries)


def retry_errors(plan: Plan) -> tuple[int, int]:
    """Judge those answers again. Return how many there were, and how many still have an error."""
    with plan.folder.locked(wait=False):
        changes = _rewrite(plan.folder, lambda entry: _rescored(plan.folder, entry, _retried(plan, entry)))
    retried = [change for change in changes if change.after is not change.before]
    return sum(change.before["errors"] for change in retried), sum(change.after["errors"] for change in retried)


def _regraded(folder: CellFolder, entry: Row) -> Change:
    return _rescored(folder, entry, _graded(folder.answers(entry)) if is_by_grader(entry) else None)


def is_by_grader(entry: Row) -> bool:
    """Return whether the built-in grader judged an evaluation, and not a verifier or an environment."""
    return not entry.get("verifier") and "mean_return" not in entry


def _graded(rows: Rows) -> Rows:
    attempts = [
        Attempt(
            gold=row["gold"],
            response=row["response"],
            truncated=row["finish_reason"] == "length",
            kind=row.get("kind", "math"),
            other_golds=tuple(row.get("other_golds", ())),
            item=row.get("item", ""),
            question=row.get("question", ""),
        )
        for row in rows
    ]
    return [row | verdict.fields() for row, verdict in zip(rows, grade_all(attempts), strict=True)]


def _retried(plan: Plan, entry: Row) -> Rows | None:
    """Return an evaluation's answers with new verdicts in place of its errors, or None if there is nothing to do."""
    evaluations = {evaluation.key: evaluation for evaluation in (*plan.step_evaluations, *plan.evaluations)}
    evaluation = evaluations.get(entry["key"])
    if not evaluation or not entry.get("errors"):
        return None
    if evaluation.verifier and evaluation.environment:  # it may read the instances, which are gone
        return None
    rows = plan.folder.answers(entry)
    failed = [row for row in rows if row["failure"] == "error"]
    if evaluation.verifier and evaluation.verifier.accepts("completion_ids"):
        failed = [row for row in failed if "completion_ids" in row]  # the first release stored no tokens
    replies = _replies(failed, evaluation, plan.config.seed)
    size = plan.config.eval.block_size or BLOCK_SIZE
    for start in range(0, len(failed), size):
        verdicts = verdict_fields(replies[start : start + size], evaluation.verifier)
        for row, verdict in zip(failed[start : start + size], verdicts, strict=True):
            row.pop("completion_ids", None)  # only a verdict that has failed again keeps these two
            row.pop("opening", None)
            row.update(verdict)
    return rows


def _replies(rows: Rows, evaluation: Evaluation, seed: int) -> list[Reply]:
    """Return stored answers as the replies that they were made from."""
    pairs = zip(evaluation.problems, evaluation.prompts, strict=True)
    asked = {problem.id: (problem, prompt) for problem, prompt in pairs}
    replies = []
    for row in rows:
        problem, prompt = asked[row["id"]]
        opening = row.get("opening", "")
        replies.append(
            Reply(
                problem=problem,
                prompt=prompt,
                text=row["response"].removeprefix(opening),
                tokens=tuple(row.get("completion_ids", ())),
                truncated=row["finish_reason"] == "length",
                opening=opening,
                seed=verifier_seed(seed, problem, row["sample"]),
            )
        )
    return replies


def _rewrite(folder: CellFolder, change_of: Callable[[Row], Change]) -> list[Change]:
    """Store the entry that `change_of` gives for each evaluation."""
    result = folder.result()
    final = [change_of(entry) for entry in folder.evaluations().values()]
    if final:
        folder.write_result({key: result[key] for key in _LABELS if key in result}, [change.after for change in final])
    interim = [change_of(entry) for entry in folder.step_evaluations()]
    if interim:
        folder.write_step_evaluations([change.after for change in interim])
    return [*interim, *final]


def _rescored(folder: CellFolder, entry: Row, new: Rows | None) -> Change:
    """Store an evaluation's new answers, and return its entry with their scores. None leaves it alone."""
    if new is None:
        return Change(entry, entry, 0)
    old, after = folder.answers(entry), {**entry, **scores(new)}
    if any(after[field] != entry[field] for field in ("correct", "grader_version")):
        earlier = {field: entry[field] for field in ("grader_version", "correct")}
        after["earlier_gradings"] = [*entry.get("earlier_gradings", ()), earlier]
    if new != old:
        folder.write_answers(entry["file"], new)
    return Change(entry, after, sum(a["correct"] != b["correct"] for a, b in zip(old, new, strict=True)))
