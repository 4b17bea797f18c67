"""The procedure of `compare`: tune, and then add seeds until each pair is decided. docs/questions.md has the method."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, takewhile
from math import ceil

from ablate.analysis.inference.intervals import ALPHA, Estimate, Scores, Variance, difference_variance
from ablate.analysis.inference.power import MOST_SEEDS, advice_for, would_decide
from ablate.questions.tuning import (
    EARLY_SHARE,
    FIRST_RUNGS,
    FIRST_TUNING_SEED,
    Lead,
    Results,
    Run,
    Tuning,
    reach,
    scores_of,
)

FIRST_SEEDS = 3
GROWTH = 1.5  # of the seeds from one look to the next
SPENDING = 0.25  # the share of the remaining error rate that each look uses
LEAST_RUNS = ceil(EARLY_SHARE * len(FIRST_RUNGS) + 3 * (1 - EARLY_SHARE) + EARLY_SHARE + FIRST_SEEDS)  # of a recipe

Train = Callable[[Sequence[Run]], Results]


@dataclass(frozen=True)
class Verdict:
    """What is known of `first` minus `second`, at the look that decided it or at the last one."""

    first: str
    second: str
    outcome: str  # better, worse, equal, undecided, or no verdict if a tested run diverged or has a fault
    gap: Estimate | None
    runs: tuple[Run, ...]  # that it rests on: the first's seeds, and then the second's
    advice: str = ""  # what would decide it

    @property
    def seeds(self) -> int:
        return len(self.runs) // 2


def cost(runs: Collection[Run]) -> float:
    """Return the training in these runs, in whole runs. One that goes on from an early one repeats none of it."""
    whole = {replace(run, stage="") for run in runs if run.stage != "early"}
    return len(whole) + EARLY_SHARE * len({replace(run, stage="") for run in runs} - whole)


def looks() -> Iterator[tuple[int, float]]:
    """Yield the seeds and the error rate of each look."""
    seeds, alpha = FIRST_SEEDS, ALPHA * SPENDING
    while True:
        yield seeds, alpha
        seeds, alpha = ceil(seeds * GROWTH), alpha * (1 - SPENDING)


class Comparing:
    """One comparison of recipes. It asks `train` for the same runs whenever it gets the same results.

    Once testing has begun, the budget decides only where it stops. So a higher one repeats no look on other runs.
    """

    def __init__(
        self,
        recipes: Mapping[str, bool],
        train: Train,
        budget: float,
        margin: float,
        first_seed: int = 0,
        is_faulty: Callable[[Run], bool] = lambda _: False,
    ) -> None:
        """`recipes` says of each whether it trains. `budget` is in whole runs, and `margin` is a share."""
        self.recipes, self.budget, self.margin = list(recipes), budget, margin
        self.tunings = {name: Tuning(name) for name, trains in recipes.items() if trains}
        self.results: dict[Run, Scores | None] = {}
        self.seeds: dict[str, int] = {}  # that each recipe has been tested on, at its rung
        self.rungs: dict[str, int] = {}
        self.verdicts: dict[tuple[str, str], Verdict] = {}
        self._train, self._first_seed, self._is_faulty = train, first_seed, is_faulty

    @property
    def spent(self) -> float:
        return self._cost_with([])

    def run(self) -> None:
        # A fault of the untrained model voids all its pairs, which the user should hear before hours of tuning.
        self._ensure(self._look([name for name in self.recipes if name not in self.tunings], FIRST_SEEDS))
        self._ensure(run for tuning in self.tunings.values() for run in tuning.early_runs())
        self._climb(share=self.budget / len(self.tunings) - FIRST_SEEDS)
        pairs = [(later, earlier) for earlier, later in combinations(self.recipes, 2)]
        for seeds, alpha in looks():
            names = [name for name in self.recipes if any(name in pair for pair in pairs)]
            is_ready = not self.verdicts or self._tune_further(pairs, names, seeds)
            if not (pairs and is_ready and self._test(names, seeds)):
                break
            self.verdicts |= {pair: self._judge(*pair, alpha) for pair in pairs}
            pairs = [pair for pair in pairs if self.verdicts[pair].outcome == "undecided"]

    def pick(self, name: str) -> int:
        """Return the rung that tuning favours now. `rungs` has the one that was tested last."""
        return self.tunings[name].pick(self.results) if name in self.tunings else 0

    def test_runs(self, name: str) -> list[Run]:
        return self._test_runs(name, self.rungs[name], self.seeds[name])

    def scores(self, name: str) -> Scores | None:
        """Return a recipe's test scores, or None if one of its seeds diverged."""
        return scores_of(self.test_runs(name), self.results)

    def _climb(self, share: float) -> None:
        """Train the neighbours of each pick until it has both, or its recipe has spent `share`."""

        def can_climb(tuning: Tuning) -> bool:
            runs = tuning.next_runs(self.results)
            return bool(runs) and cost([*runs, *(x for x in self.results if x.recipe == tuning.recipe)]) <= share + 1e-9

        while going := list(filter(can_climb, self.tunings.values())):
            self._widen(going)

    def _widen(self, tunings: Sequence[Tuning]) -> None:
        for tuning in tunings:
            tuning.finalists |= tuning.untried_neighbours(self.results)
        self._ensure(run for tuning in tunings for run in tuning.runs(tuning.finalists, tuning.seeds))

    def _tune_further(self, pairs: Sequence[tuple[str, str]], names: Sequence[str], seeds: int) -> bool:
        """Add a tuning seed wherever doubt of the pick holds an open comparison up, and climb from the new picks.

        Return False as soon as that and the next look, at so many `seeds`, do not fit the budget.
        """

        def fits(runs: Iterable[Run]) -> bool:
            return self._fits([*runs, *self._look(names, seeds)])

        doubted = [name for name in self.tunings if any(self._is_doubted(name, pair) for pair in pairs if name in pair)]
        tunings = [self.tunings[name] for name in doubted]
        if not fits(runs := [run for tuning in tunings for run in tuning.runs(tuning.finalists, tuning.seeds + 1)]):
            return False
        self._ensure(runs)
        for tuning in tunings:
            tuning.seeds += 1
        while runs := [run for tuning in tunings for run in tuning.next_runs(self.results)]:
            if not fits(runs):
                return False
            self._widen(tunings)
        return True

    def _is_doubted(self, name: str, pair: tuple[str, str]) -> bool:
        """Return whether a recipe's allowance is over half the way from the pair's gap to its nearer verdict."""
        gap = self.verdicts[pair].gap
        assert gap
        return self._holds_up(name, pair, gap.value) and self._allowance(name) > self._distance(gap.value) / 2

    def _holds_up(self, name: str, pair: tuple[str, str], gap: float) -> bool:
        """Return whether a recipe's allowance widens the side of the interval that the nearer verdict waits for."""
        return (gap < 0) == (name == pair[0]) or abs(gap) < self.margin / 2

    def _distance(self, gap: float) -> float:
        return max(abs(gap), self.margin - abs(gap))

    def _test(self, names: Sequence[str], seeds: int) -> bool:
        """Test the recipes at their picks on so many seeds. Return False if the budget does not allow it."""
        if fits := self._fits(runs := self._look(names, seeds)):
            self._ensure(runs)
            self.seeds |= dict.fromkeys(names, seeds)
            self.rungs |= {name: self.pick(name) for name in names}
        return fits

    def _look(self, names: Sequence[str], seeds: int) -> list[Run]:
        return [run for name in names for run in self._test_runs(name, self.pick(name), seeds)]

    def _judge(self, first: str, second: str, alpha: float) -> Verdict:
        a, b, runs = self.scores(first), self.scores(second), (*self.test_runs(first), *self.test_runs(second))
        if not (a and b):
            return Verdict(first, second, "no verdict", None, runs)
        variance, value = difference_variance(a, b), a.mean - b.mean
        down, up = (reach(self._leads(name), variance.half_width(alpha)) for name in (second, first))
        gap = Estimate(value, max(value - down, -1), min(value + up, 1))
        if any(map(self._is_faulty, runs)):
            return Verdict(first, second, "no verdict", gap, runs)
        if -self.margin < gap.low and gap.high < self.margin:
            return Verdict(first, second, "equal", gap, runs)
        if gap.low > 0 or gap.high < 0:
            return Verdict(first, second, "better" if value > 0 else "worse", gap, runs)
        return Verdict(first, second, "undecided", gap, runs, self._advice((first, second), value, variance))

    def _advice(self, pair: tuple[str, str], gap: float, variance: Variance) -> str:
        """Return a sentence on the first look that would probably decide the pair, if the gap and the doubt stay."""
        later = [each for each in takewhile(lambda x: x[0] <= MOST_SEEDS, looks()) if each[0] > variance.seed_count]
        doubted = max((name for name in pair if self._holds_up(name, pair, gap)), key=self._allowance)
        distance = self._distance(gap)

        def needed(leads: Sequence[Lead]) -> int | None:
            widen = partial(reach, leads)
            return next((n for n, alpha in later if would_decide(variance.with_seeds(n), distance, alpha, widen)), None)

        if (count := needed(self._leads(doubted))) or not needed([]):
            return advice_for(count, variance, distance, later[-1][1] if later else ALPHA)
        return (
            f"Seeds alone would probably not decide it, since the best rate of {doubted} is in doubt. "
            "That takes more tuning, which a higher budget pays for, or more validation problems."
        )

    def _allowance(self, name: str) -> float:
        """Return how much better the recipe might be at another of its rates, which no more test seeds can lower."""
        return reach(self._leads(name), 0.0)

    def _leads(self, name: str) -> list[Lead]:
        if name not in self.tunings or not (scores := self.scores(name)):
            return []
        return self.tunings[name].leads(self.results, float(scores.by_seed.var(ddof=1)))

    def _test_runs(self, name: str, rung: int, seeds: int) -> list[Run]:
        return [Run(name, rung, self._first_seed + seed, "test") for seed in range(seeds)]

    def _fits(self, runs: Sequence[Run]) -> bool:
        """Return whether the budget allows these runs too. It also bounds the seeds of recipes that do not train."""
        last = min(self._first_seed + self.budget, FIRST_TUNING_SEED)
        return (
            all(run.stage != "test" or run.seed < last for run in runs) and self._cost_with(runs) <= self.budget + 1e-9
        )

    def _cost_with(self, runs: Sequence[Run]) -> float:
        return cost([run for run in (*self.results, *runs) if run.recipe in self.tunings])

    def _ensure(self, runs: Iterable[Run]) -> None:
        if missing := [run for run in runs if run not in self.results]:
            self.results |= self._train(missing)
