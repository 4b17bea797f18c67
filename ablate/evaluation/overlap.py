"""Problems that are both trained on and tested."""

import unicodedata
from collections.abc import Sequence

from ablate.evaluation.spec import Evaluation
from ablate.tasks.problems import Problem


def overlap_warnings(training: Sequence[Problem], evaluations: Sequence[Evaluation]) -> list[str]:
    """Return a warning for each benchmark that shares questions with training. A paraphrase is not found."""
    trained = set(map(_normalised, training)) if evaluations else set()
    warnings = []
    for evaluation in evaluations:
        if shared := [problem.id for problem in evaluation.problems if _normalised(problem) in trained]:
            warnings.append(
                f"{len(shared)} of the {len(evaluation.problems)} problems of {evaluation.benchmark} overlap with the "
                f"training problems, such as id {shared[0]}, so its accuracy will be too high. Remove them from one."
            )
    return warnings


def _normalised(problem: Problem) -> str:
    """Return the question without case, spaces and closing punctuation."""
    turns = [message.content for message in problem.chat[:-1] if message.role != "system"]
    text = unicodedata.normalize("NFKC", " ".join([*turns, problem.question]))
    return "".join(text.casefold().split()).rstrip(".?。")
