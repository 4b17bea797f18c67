"""An evaluation's answers, reduced to a few numbers for each problem so that any sweep fits in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ablate.analysis.reading.cells import Cell
from ablate.evaluation.scores import problem_key
from ablate.store.folder import Row
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class GradedAnswers:
    """The grader's verdicts on one cell's answers to one evaluation."""

    keys: NDArray[np.int64]  # [problems]: a hash of the question
    subsets: tuple[str, ...]  # [problems]: the file that it came from. Empty if the benchmark has only one
    correct: NDArray[np.bool_]  # [problems, samples]
    readable: NDArray[np.bool_]  # [problems, samples]: the grader found an answer
    cut_off: NDArray[np.bool_]  # [problems, samples]: the answer reached the token limit
    tokens: int  # of all answers
    returns: NDArray[np.float64] | None = None  # [problems, samples], from 0 to 1, if the score is the mean return

    @property
    def scores(self) -> NDArray[np.float64]:
        """Each problem's score: [problems]."""
        return np.asarray((self.correct if self.returns is None else self.returns).mean(1))


def read_answers(cell: Cell, entry: Row) -> list[list[Row]]:
    """Return the stored samples of each problem, in the benchmark's order."""
    if not cell.folder or not (file := cell.folder.path / entry["file"]).is_file():
        raise AblateError(f"{cell.name}/{entry['file']} is missing.")
    rows = cell.folder.answers(entry)
    by_problem: dict[str, list[Row]] = {}
    for row in rows:
        by_problem.setdefault(str(row["id"]), []).append(row)
    problems = list(by_problem.values())
    if sum(row["correct"] is True for row in rows) != entry["correct"] or len(set(map(len, problems))) != 1:
        raise AblateError(f"{file} does not agree with result.json. `python -m ablate regrade` recounts it.")
    return problems


def verdicts(problems: Sequence[Sequence[Row]]) -> GradedAnswers:
    correct = np.array([[row["correct"] is True for row in rows] for rows in problems])
    found = np.array([[bool(row.get("rule", True)) for row in rows] for rows in problems])
    cut_off = np.array([[row.get("finish_reason") == "length" for row in rows] for rows in problems])
    subsets = tuple(rows[0]["subset"] for rows in problems if "subset" in rows[0])
    return GradedAnswers(
        keys=_keys([rows[0] for rows in problems]),
        subsets=subsets,
        correct=correct,
        readable=found | correct,
        cut_off=cut_off,
        tokens=sum(row.get("tokens") or 0 for rows in problems for row in rows),
        returns=np.array([[row["score"] for row in rows] for rows in problems]) if "score" in problems[0][0] else None,
    )


def same_problems(seeds: Sequence[GradedAnswers]) -> bool:
    return all(np.array_equal(each.keys, seeds[0].keys) for each in seeds)


def _keys(problems: Sequence[Row]) -> NDArray[np.int64]:
    """Return a hash of each problem's question, which its repeats share."""
    digests = [blake2b(problem_key(row).encode(errors="replace"), digest_size=8).digest() for row in problems]
    return np.frombuffer(b"".join(digests), np.int64)
