"""The procedure of `compare`: tune, and then add runs until each pair is decided. docs/questions.md has the method."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import floor

from ablate.analysis.inference.intervals import Estimate, difference
from ablate.analysis.inference.verdict import Verdict, give_verdict, side_faults
from ablate.analysis.reading.outcomes import Outcome, Side
from ablate.questions.race import Entrant, Rate, Standing, most_equal_pairs, standing
from ablate.questions.tuning import EARLY_SHARE, TUNING_SEED_OFFSET, Results, Run, Tuning
from ablate.store.health import Health

FIRST_RUNS = 3  # of each pick, its tuning run included
LEAST_RUNS = 6  # of a recipe: five thirds of a run, the rest of three finalists, and the pick's further runs
RIVAL_ATTEMPTS = 2  # a rival rate that collapses so often, and has no other run, leaves the race
LEAST_COLLAPSES = 3  # before a rate that collapses in most runs gets no more
ROUNDING = 1e-9  # of a cost, which is a sum of thirds

Train = Callable[[Sequence[Run]], Results]


@dataclass(frozen=True)
class Pair:
    """The verdict on two recipes, and where their race stands."""

    verdict: Verdict
    standing: Standing | None  # None if a side has too few runs that did not collapse


def cost(runs: Collection[Run]) -> float:
    """Return the training in these runs, in whole runs. One that goes on from an early one repeats none of it."""
    trainings = {(run.recipe, run.rung, run.seed) for run in runs}
    whole = {(run.recipe, run.rung, run.seed) for run in runs if run.stage != "early"}
    return len(whole) + EARLY_SHARE * len(trainings - whole)


class Comparing:
    """One comparison of recipes. It asks `train` for the same runs whenever it gets the same results.

    The verdicts follow from all the runs so far, so a pair that looked decided can open again.
    """

    def __init__(
        self,
        recipes: Mapping[str, bool],
        train: Train,
        *,
        budget: float,
        margin: float,
        first_seed: int = 0,
        parallel: int = 1,
        same_gradient: Collection[frozenset[str]] = (),
        with_shared_steps: Collection[str] = (),
    ) -> None:
        """`recipes` says of each whether it trains. `budget` is in whole runs, and `margin` is a share.

        `parallel` is the number of runs that are added at once. `same_gradient` has the pairs that only noise can part.
        `with_shared_steps` has the recipes whose runs on one seed begin with the same steps, whatever their rate.
        """
        self.recipes, self.budget, self.margin = list(recipes), budget, margin
        tuning_seed = first_seed + TUNING_SEED_OFFSET
        self.tunings = {name: Tuning(name, tuning_seed) for name, trains in recipes.items() if trains}
        self.results: dict[Run, Outcome] = {}
        self.picks = {name: 0 for name, trains in recipes.items() if not trains}  # a rung, once tuning is over
        self.pairs: list[Pair] = []
        self._train, self._first_seed, self._parallel, self._same_gradient = train, first_seed, parallel, same_gradient
        self._with_shared_steps = with_shared_steps
        self._tested: dict[tuple[str, int], list[Outcome]] = defaultdict(list)  # by recipe and rung
        self._rates: dict[tuple[str, int], Rate] = {}  # those that are in the race

    @property
    def spent(self) -> float:
        return self._cost_with([])

    def run(self) -> None:
        # A fault of the untrained model voids all its pairs, which the user should hear before hours of tuning.
        self._ensure(run for name in self.picks for run in self._new_runs(name, 0, FIRST_RUNS))
        self._ensure(run for tuning in self._live_tunings() for run in tuning.early_runs())
        self._climb()
        self.picks |= {name: tuning.pick(self.results) for name, tuning in self.tunings.items() if tuning.finalists}
        while True:
            self.pairs = self._judge_pairs()
            runs = (self._required_runs() or self._nominated_runs())[: floor(self.budget - self.spent + ROUNDING)]
            if not runs:
                break
            self._ensure(runs)
        self.pairs = [replace(pair, verdict=self._fair_verdict(pair.verdict)) for pair in self.pairs]

    def tested(self, name: str, rung: int) -> list[Outcome]:
        return self._tested[name, rung]

    def side(self, name: str) -> Side:
        """Return a recipe's tested runs at its pick, with all its other runs for their faults."""
        runs = list(self.tested(name, self.picks[name])) if name in self.picks else []
        others = [outcome for run, outcome in self.results.items() if run.recipe == name and outcome not in runs]
        return Side(name, runs, others)

    def is_tuned(self, name: str) -> bool:
        return name not in self.tunings or self.tunings[name].has_ended(self.results)

    def _entrant(self, name: str) -> Entrant | None:
        """Return a recipe's test scores at all its rates, or None if they are too few for an interval."""
        pick = self._rates.get((name, self.picks[name])) if name in self.picks else None
        if not pick or len(pick.runs) < 2:
            return None
        rivals = [rate for rate in self._rates.values() if rate.recipe == name and rate is not pick]
        return Entrant(pick, rivals, trains=name in self.tunings, shares_steps=name in self._with_shared_steps)

    def _live_tunings(self) -> list[Tuning]:
        """Return the tunings of the recipes that can still get a verdict."""
        sound = [name for name in self.recipes if not side_faults(self.side(name))]
        return [self.tunings[name] for name in sound if name in self.tunings] if len(sound) > 1 else []

    def _climb(self) -> None:
        """Train further rates to the end until each recipe is tuned, as long as the picks' first runs still fit."""
        while True:
            runs: list[Run] = []
            tunings = self._live_tunings()
            room = self.budget - (FIRST_RUNS - 1) * len(tunings)
            for tuning in tunings:
                rungs = tuning.next_rungs(self.results)
                own = tuning.runs(rungs)
                if not tuning.finalists or self._cost_with([*runs, *own]) <= room + ROUNDING:
                    tuning.finalists |= rungs
                    runs += [*own, *(replace(run, stage="test") for run in own)]
            if not runs:
                return
            self._ensure(runs)

    def _required_runs(self) -> list[Run]:
        """Return the picks' first runs, and those that replace a collapsed one. No verdict is final before them."""
        runs = []
        for tuning in self._live_tunings():
            for rung in sorted(tuning.finalists):
                tested = self.tested(tuning.recipe, rung)
                survivors = sum(not outcome.collapse for outcome in tested)
                if rung != self.picks.get(tuning.recipe):
                    missing = int(not survivors and len(tested) < RIVAL_ATTEMPTS)
                elif survivors:
                    missing = 0 if _mostly_collapses(tested) else FIRST_RUNS - survivors
                else:
                    missing = LEAST_COLLAPSES - len(tested)
                runs += self._new_runs(tuning.recipe, rung, missing)
        return sorted(runs, key=lambda run: run.seed)  # so that a budget that ends here is shared evenly

    def _nominated_runs(self) -> list[Run]:
        """Return the next runs for the open pairs: of the rates that hold them up, those whose means gain most."""
        nominees: dict[Rate, Entrant] = {}
        for pair in self.pairs:
            if pair.standing and pair.verdict.kind == "undecided":
                bound = pair.standing.awaited_bound(self.margin)
                nominees |= {bound.leader.pick: bound.leader, bound.rival: bound.follower}
        trained = [rate for rate, entrant in nominees.items() if entrant.trains]
        added = Counter[Rate]()
        for _ in range(self._parallel if trained else 0):
            added[max(trained, key=lambda rate: nominees[rate].gain(rate, added[rate]))] += 1
        return [run for rate, count in added.items() for run in self._new_runs(rate.recipe, rate.rung, count)]

    def _new_runs(self, name: str, rung: int, count: int) -> list[Run]:
        """Return test runs on the lowest seeds that this rate has not had."""
        runs: list[Run] = []
        seed = self._first_seed
        while len(runs) < count:
            if (run := Run(name, rung, seed, "test")) not in self.results:
                runs.append(run)
            seed += 1
        return runs

    def _judge_pairs(self) -> list[Pair]:
        """Judge all pairs by Shaffer's step-down: each difference that is found leaves fewer pairs to correct for."""
        sides = {name: self.side(name) for name in self.recipes}
        entrants = {name: self._entrant(name) for name in self.recipes}
        different: dict[tuple[str, str], Pair] = {}
        while True:
            divisor = most_equal_pairs(len(self.recipes), len(different))
            pairs = {}
            for second, first in combinations(self.recipes, 2):
                found = different.get((first, second))
                pairs[first, second] = found or self._judge(sides[first], sides[second], entrants, divisor)
            different = {names: pair for names, pair in pairs.items() if pair.verdict.kind in ("better", "worse")}
            if most_equal_pairs(len(self.recipes), len(different)) == divisor:
                return list(pairs.values())

    def _judge(self, first: Side, second: Side, entrants: Mapping[str, Entrant | None], divisor: int) -> Pair:
        one, other = entrants[first.name], entrants[second.name]
        gap: Estimate | None
        if one and other and not (first.mostly_collapses or second.mostly_collapses):
            race = standing(one, other, divisor)
            gap = race.gap
        else:  # the gap then decides nothing, and only stands beside the verdict
            race = None
            gap = difference(first.scores, second.scores)[0] if first.scores and second.scores else None
        is_same = frozenset([first.name, second.name]) in self._same_gradient
        return Pair(give_verdict(first, second, gap, margin=self.margin, same_gradient=is_same), race)

    def _fair_verdict(self, verdict: Verdict) -> Verdict:
        """Withhold a verdict that a better rate could overturn. A recipe whose search has not ended can only win."""
        if verdict.kind in ("no verdict", "same gradient"):
            return verdict
        sides = []
        for side, wins in (
            (verdict.first, verdict.kind in ("better", "second collapses")),
            (verdict.second, verdict.kind in ("worse", "first collapses")),
        ):
            is_fair = wins or self.is_tuned(side.name)
            sides.append(side if is_fair else replace(side, faults=(self.tunings[side.name].fault(self.results),)))
        return give_verdict(sides[0], sides[1], verdict.gap, margin=self.margin)

    def _cost_with(self, runs: Sequence[Run]) -> float:
        return cost([run for run in (*self.results, *runs) if run.recipe in self.tunings])

    def _ensure(self, runs: Iterable[Run]) -> None:
        missing = [run for run in runs if run not in self.results]
        results = self._train(missing) if missing else {}
        for run in missing:
            self.results[run] = results[run]
            if run.stage == "test":
                self.results[run] = _with_collapse_of(self.results.get(replace(run, stage="tuning")), results[run])
                self._add_tested(run.recipe, run.rung, self.results[run])

    def _add_tested(self, name: str, rung: int, outcome: Outcome) -> None:
        tested = self._tested[name, rung]
        tested.append(outcome)
        survivors = [run.scores for run in tested if not run.collapse and run.scores]
        if survivors and not _mostly_collapses(tested):
            self._rates[name, rung] = Rate(name, rung, survivors)
        else:
            self._rates.pop((name, rung), None)


def _with_collapse_of(validated: Outcome | None, tested: Outcome) -> Outcome:
    """Return a run's test with any collapse that only its validation shows, as one in the last steps may."""
    if tested.collapse or not (validated and validated.collapse):
        return tested
    health = Health(validated.collapse, ()).with_faults(tested.faults)
    return replace(tested, collapse=health.collapse, faults=health.faults)


def _mostly_collapses(runs: Sequence[Outcome]) -> bool:
    collapses = sum(bool(run.collapse) for run in runs)
    return collapses >= LEAST_COLLAPSES and 2 * collapses > len(runs)
