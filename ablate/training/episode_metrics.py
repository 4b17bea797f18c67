"""The metrics that a step has only if its episodes have several turns."""

from collections.abc import Sequence
from statistics import fmean

from ablate.rollouts.episodes import Episode
from ablate.tasks.conversations import ENDINGS, ERROR


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float | None]:
    """Return means over the episodes, before any selection. The shares of errors are those of all tool calls."""
    conversations = [episode.conversation for episode in episodes if episode.conversation]
    if not conversations:
        return {}
    turns = [turn for conversation in conversations for turn in conversation.turns]
    calls = sum(turn.tool_calls for turn in turns)
    returns = [own.total_return for own in conversations if own.total_return is not None and own.ending != ERROR]
    return {
        "turns": len(turns) / len(conversations),
        "return": fmean(returns) if returns else None,
        "void_share": fmean(conversation.has_void_turn for conversation in conversations),
        "tool_calls": calls / len(conversations),
        "bad_call_share": sum(turn.bad_calls for turn in turns) / calls if calls else None,
        "tool_error_share": sum(turn.tool_errors for turn in turns) / calls if calls else None,
        **{
            f"ended_{ending}_share": fmean(conversation.ending == ending for conversation in conversations)
            for ending in ENDINGS
        },
    }
