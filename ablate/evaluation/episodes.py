"""The figures of an evaluation whose answers are episodes with several turns."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.conversations import ENDINGS, Conversation

Row = Mapping[str, Any]
TIE = 1e-9


def episode_figures(answers: Sequence[Row]) -> dict[str, Any]:
    """Return what result.json says of episodes. Where they have a `score`, its mean takes the accuracy's place."""
    figures = {
        "turns": fmean(answer["turns"] for answer in answers),
        "endings": {ending: sum(answer["ending"] == ending for answer in answers) for ending in ENDINGS},
        **{name: sum(answer[name] for answer in answers) for name in ("tool_calls", "bad_calls", "tool_errors")},
    }
    if "return" in answers[0]:
        figures["mean_return"] = fmean(answer["return"] for answer in answers)
    if "score" in answers[0]:
        figures["accuracy"] = fmean(answer["score"] for answer in answers)
    return figures


def return_text(return_range: Sequence[float]) -> str:
    """Return what must stand beside a score that is no accuracy."""
    return f"mean return in % of {return_range[0]:g} to {return_range[1]:g}"


def scaled_return(conversation: Conversation, return_range: Sequence[float]) -> float:
    """Return an episode's return as a share of its range. The intervals rest on scores from 0 to 1."""
    (low, high), value = return_range, conversation.total_return or 0.0
    if conversation.is_broken_off:  # that must not spare it the penalties that were still to come
        return 0.0
    if not low - TIE <= value <= high + TIE:
        raise AblateError(
            f"An episode has the return {value:g}, which lies outside eval.return_range=[{low:g},{high:g}]. Give the "
            "lowest and the highest return that can occur. The cell's training is kept."
        )
    return min(max((value - low) / (high - low), 0.0), 1.0)
