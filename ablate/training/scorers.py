"""Scorers give each token of an episode a number from some model. The trainer's own passes are two of them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from ablate.rollouts.episodes import Episode, EpisodeT, TokenValues

if TYPE_CHECKING:
    from ablate.training.reference import Reference
    from ablate.training.trainer import Trainer

# The names in `Episode.scores`. The first four are also those of `objective.needs`.
OLD_LOGPROBS = "logprobs"  # log π_old
ENTROPY = "entropy"  # of the policy before the step's first update
REFERENCE_LOGPROBS = "reference"  # log π_ref
TEACHER_LOGPROBS = "teacher"  # log π_teacher
VALUES = "values"  # the critic's, before the step's first update
VALUE_TARGETS = "value_targets"  # what the critic is to learn. They come from the objective, and from no model
LAGGED_LOGPROBS = "lagged"  # the trainer's own at the weights that sampled, if those lag behind


class Scorer(Protocol):
    """A model's pass over episodes, which may yield several scores."""

    def __call__(self, episodes: Sequence[Episode], wanted: Set[str]) -> Mapping[str, Sequence[TokenValues]]:
        """Return those of the wanted scores that it can give, each with a row for every episode."""
        ...


@dataclass(frozen=True)
class PolicyScorer:
    """Scores with the weights that the trainer holds at that moment."""

    trainer: "Trainer"
    temperature: float

    def __call__(self, episodes: Sequence[Episode], wanted: Set[str]) -> Mapping[str, Sequence[TokenValues]]:
        if wanted.isdisjoint({OLD_LOGPROBS, LAGGED_LOGPROBS, ENTROPY}):
            return {}
        logprobs, entropies = self.trainer.forward(episodes, self.temperature, with_entropy=ENTROPY in wanted)
        scores = {OLD_LOGPROBS: logprobs, LAGGED_LOGPROBS: logprobs, ENTROPY: entropies}
        return {name: rows for name, rows in scores.items() if name in wanted}


@dataclass(frozen=True)
class ReferenceScorer:
    """Scores with the reference policy π_ref."""

    reference: "Reference"
    temperature: float

    def __call__(self, episodes: Sequence[Episode], wanted: Set[str]) -> Mapping[str, Sequence[TokenValues]]:
        if REFERENCE_LOGPROBS not in wanted:
            return {}
        return {REFERENCE_LOGPROBS: self.reference.logprobs(episodes, self.temperature)}


def with_scores(episodes: Sequence[EpisodeT], names: Set[str], scorers: Sequence[Scorer]) -> list[EpisodeT]:
    """Return the episodes with the named scores. One that they have already is kept, and not computed again."""
    missing = {name for name in names if any(name not in episode.scores for episode in episodes)}
    if not missing:
        return list(episodes)
    computed = {name: rows for scorer in scorers for name, rows in scorer(episodes, missing).items()}
    scored = []
    for index, episode in enumerate(episodes):
        added = {name: episode.masked(computed[name][index]) for name in missing}
        scored.append(replace(episode, scores={**episode.scores, **added}))
    return scored
