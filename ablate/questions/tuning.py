"""Tuning a learning rate on the validation split.

Rates lie on a ladder. Rung 0 is the configured rate, and each rung above it is a fixed factor higher.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ablate.analysis.inference.intervals import TIE, SeedScores
from ablate.analysis.reading.outcomes import Outcome
from ablate.store.health import Fault

FIRST_RUNGS = range(-2, 3)
FARTHEST_RUNG = 8
EARLY_SHARE = 1 / 3  # of the steps, after which the first rungs are ranked
TUNING_SEED_OFFSET = 1000  # from the first tested seed
NEGLIGIBLE_SHARE = 0.03  # of the answers. Two runs that differ in no more have hardly been trained apart

SEARCH_CUT_SHORT = Fault("was not tuned before the budget ended", "Raise --budget.")
NO_BEST_RATE = Fault(
    "was not tuned, since a better learning rate may lie beyond all that were tried",
    "Start from another train.learning_rate, or check that training changes the answers at all.",
)


@dataclass(frozen=True)
class Run:
    """One seed of one recipe at one rate, and what it is scored on.

    An `early` run is validated after EARLY_SHARE of the steps, and a `tuning` run after all of them. A `test` run is
    scored on the test problems. Runs that differ only in their stage share their training.
    """

    recipe: str
    rung: int
    seed: int
    stage: Literal["early", "tuning", "test"]


Results = Mapping[Run, Outcome]
RungScores = Mapping[int, SeedScores | None]  # on validation. None for a run that collapsed or diverged


@dataclass
class Tuning:
    """The search for one recipe's rate. It climbs until the best rung has a worse one on each side."""

    recipe: str
    seed: int
    finalists: set[int] = field(default_factory=set)  # the rungs that are trained to the end

    def early_runs(self) -> list[Run]:
        return [Run(self.recipe, rung, self.seed, "early") for rung in FIRST_RUNGS]

    def runs(self, rungs: set[int]) -> list[Run]:
        return [Run(self.recipe, rung, self.seed, "tuning") for rung in sorted(rungs)]

    def early_scores(self, results: Results) -> RungScores:
        return {run.rung: _surviving_scores(results[run]) for run in self.early_runs() if run in results}

    def final_scores(self, results: Results) -> RungScores:
        return {run.rung: _surviving_scores(results[run]) for run in self.runs(self.finalists)}

    def pick(self, results: Results) -> int:
        """Return the finalist with the best score on validation."""
        return _best(self.final_scores(results))

    def next_rungs(self, results: Results) -> set[int]:
        """Return the rungs to train to the end next. There are none once the search can go no further."""
        return {rung for rung in self._missing_rungs(results) if abs(rung) <= FARTHEST_RUNG}

    def has_ended(self, results: Results) -> bool:
        """Return whether the search has shown that no other rate is better, or that every rate collapses."""
        if not self.finalists or self.next_rungs(results):
            return False
        return not self._missing_rungs(results) or not any(self.final_scores(results).values())

    def changes_nothing(self, results: Results) -> bool:
        """Return whether the pick answers like the runs that were trained least, so that no rate has helped."""
        scores = self.final_scores(results)
        pick, lowest = _best(scores), min(scores)
        least = self.early_scores(results)[FIRST_RUNGS[0]] if lowest >= FIRST_RUNGS[0] else scores[lowest]
        is_other_run = lowest >= FIRST_RUNGS[0] or pick != lowest
        return _answer_alike(scores[pick], least if is_other_run else scores.get(lowest + 1))

    def fault(self, results: Results) -> Fault:
        """Return why the search has not ended."""
        return SEARCH_CUT_SHORT if self.next_rungs(results) else NO_BEST_RATE

    def _missing_rungs(self, results: Results) -> set[int]:
        """Return the rungs beside the finalists that may be better than the pick."""
        if not self.finalists:
            early = self.early_scores(results)
            best = _best(early)
            centre = FIRST_RUNGS[-1] if _answer_alike(early[best], early[FIRST_RUNGS[-1]]) else best
            return {centre - 1, centre, centre + 1}
        scores = self.final_scores(results)
        pick, lowest, highest = _best(scores), min(scores), max(scores)
        picked, bottom, top = scores[pick], scores[lowest], scores[highest]
        if picked is None:
            return {lowest - 1}
        # Rates that are too low to change the model all give the same answers, and a better rate may lie far above.
        is_flat = any(_answer_alike(picked, scores.get(rung)) for rung in (pick - 1, pick + 1))
        missing = set()
        if top and top.mean >= picked.mean - (NEGLIGIBLE_SHARE if is_flat else TIE):
            missing.add(highest + 1)
        # Below such rates there is nothing new, unless hardly an answer is right: then all may be too high.
        if bottom and bottom.mean >= picked.mean - TIE and (not is_flat or picked.mean <= NEGLIGIBLE_SHARE):
            missing.add(lowest - 1)
        return missing


def _surviving_scores(outcome: Outcome) -> SeedScores | None:
    return None if outcome.collapse else outcome.scores


def _best(scores: RungScores) -> int:
    """Return the rung with the best score. A tie goes to the nearest to rung 0. If all collapsed, the lowest wins."""
    means = {rung: score.mean for rung, score in scores.items() if score}
    if not means:
        return min(scores)
    tied = [rung for rung, mean in means.items() if mean >= max(means.values()) - TIE]
    return min(tied, key=lambda rung: (abs(rung), rung))


def _answer_alike(first: SeedScores | None, second: SeedScores | None) -> bool:
    """Return whether two runs get nearly the same problems right."""
    if not (first and second):
        return False
    shares = []
    for one, other in zip(first.benchmarks, second.benchmarks, strict=True):
        assert one.by_problem is not None
        assert other.by_problem is not None
        shares.append(np.abs(one.by_problem - other.by_problem).mean())
    return bool(np.mean(shares) <= NEGLIGIBLE_SHARE)
