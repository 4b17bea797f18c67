"""`why` on real cells: the settings of two recipes, the cell of each mixture, the plan and the answer."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from operator import attrgetter

from ablate.analysis.figures.forest import Forest, Line
from ablate.analysis.inference.comparisons import DifferenceTest
from ablate.analysis.inference.intervals import Scores
from ablate.analysis.reading.variants import gradient_hash, setting_text
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import counted, listed, points
from ablate.objectives.parts import FUNCTIONS
from ablate.questions.attribution import Attribution, Design, Trial, acting, attribute, design
from ablate.questions.question import Answer, fault_notes, in_points, sizes_of_runs, tested_on
from ablate.questions.recipes import Recipe, differences
from ablate.questions.runner import Result, Runner
from ablate.questions.shapley import Mixture
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.progress import say
from ablate.system.secrets import hidden

USUAL_BUDGET = 200
SHOWN_INTERACTIONS = 3  # besides those that are real
_NO_SETTINGS = ("objective.name", "label", "train.rl.", "train.sft.")  # the last two only give defaults to other keys
# Keys that make no sense apart, and so count as one setting.
_TOGETHER = {
    "own functions": (*(f"objective.{key}" for key in FUNCTIONS), "objective.options", "objective.needs"),
    "own rewards": ("reward.functions", "reward.weights"),
    "data": ("data.",),
    "prompt": ("prompt.",),
}


class Mixtures:
    """The cells between two recipes. Mixtures with the same gradient share one."""

    def __init__(self, first: Recipe, second: Recipe, runner: Runner) -> None:
        self.first, self.second, self._runner = first, second, runner
        groups: dict[str, list[str]] = {}
        for key in differences(first.config, second.config):
            if not key.startswith(_NO_SETTINGS):
                groups.setdefault(next((x for x, own in _TOGETHER.items() if key.startswith(own)), key), []).append(key)
        self.keys = {name if keys[1:] else keys[0]: keys for name, keys in groups.items()}  # of each setting
        self.results: dict[Trial, Result] = {}
        # A mixture is the recipe with the earlier name, changed. So `why B A` finds the cells of `why A B`.
        self._named, self._other = sorted((first, second), key=lambda recipe: (recipe.config.variant, recipe.name))
        self._hash_with = cache(lambda changed: self._hash(self._changed(changed)))
        self._jobs = {self._hash(recipe.job): recipe.job for recipe in (self._other, self._named)}

    def cell_of(self, mixture: Mixture) -> str:
        return self._hash_with(self._changes_in(mixture))

    def change(self, setting: str) -> str:
        """Return a setting's two values, or the keys that it consists of."""
        if setting in _TOGETHER:
            return ", ".join(key.partition(".")[2] for key in self.keys[setting])
        values = [attrgetter(setting)(recipe.config) for recipe in (self.first, self.second)]
        return " → ".join(setting_text(hidden(value)) for value in values)

    def job(self, mixture: Mixture, seed: int) -> Job:
        if (cell := self.cell_of(mixture)) not in self._jobs:
            changed = self._changes_in(mixture)
            for setting in self.keys:  # of the mixtures that share the cell, take the one with the fewest changes
                changed -= {setting} if self._hash_with(changed - {setting}) == cell else set()
            self._jobs[cell] = self._changed(changed)
        return self._jobs[cell].with_values({"seed": seed})

    def train(self, trials: Sequence[Trial]) -> dict[Trial, Scores]:
        say(f"\nTraining the mixtures: {counted(len({(self.cell_of(x), seed) for x, seed in trials}), 'cell')}.")
        self.results |= zip(trials, self._runner.run([self.job(*trial) for trial in trials]), strict=True)
        if diverged := [result.folder.path for result in self.results.values() if not result.scores]:
            raise AblateError(f"The mixture {diverged[0]} diverged, so it has no score. Lower train.learning_rate.")
        return {trial: scores for trial in trials if (scores := self.results[trial].scores)}

    def faults(self, trial: Trial) -> list[str]:
        return [fault.text for fault in self.results[trial].faults]

    def _changes_in(self, mixture: Mixture) -> frozenset[str]:
        return mixture if self._named is self.first else frozenset(self.keys) - mixture

    def _changed(self, settings: frozenset[str]) -> Job:
        keys = [key for setting in settings for key in self.keys[setting]]
        try:
            return self._named.job.with_values({key: attrgetter(key)(self._other.config) for key in keys})
        except AblateError as error:
            raise AblateError(
                f"{self._named.name} cannot be run with the {listed(sorted(settings))} of {self._other.name}, so let "
                f"the two recipes agree in that. {error}"
            ) from error

    def _hash(self, job: Job) -> str:
        return gradient_hash(self._runner.plan(job).identity)


def plan(recipes: Sequence[Recipe], runner: Runner, budget: int | None) -> Callable[[], Answer]:
    """Check the question, print its plan, and return the function that carries it out."""
    first, second = recipes
    if untrained := [each.name for each in recipes if not each.trains]:
        raise AblateError(f"{untrained[0]} does not train, so it has no settings to mix. Use `ablate compare` for it.")
    plans = {each.name: runner.plan(each.job) for each in recipes}
    where, mixtures = tested_on(plans), Mixtures(first, second, runner)
    settings = acting(list(mixtures.keys), mixtures.cell_of)
    if not settings:
        raise AblateError(
            f"{first.name} and {second.name} have the same gradient under these settings, so there is no gap to "
            "explain. A ratio or a clip acts only with train.updates_per_rollout above 1, or with a lag."
        )
    chosen = design(settings, mixtures.cell_of, budget or USUAL_BUDGET, first.seeds)
    trials = {mixtures.cell_of(x): (x, seed) for x, seed in reversed(chosen.trials(*([each] for each in settings)))}
    runner.check([mixtures.job(*trial) for trial in reversed(trials.values())])
    say(f"Plan: split the gap from {first.name} to {second.name} on {where} among {counted(len(settings), 'setting')}.")
    for setting in mixtures.keys:
        say(f"  {setting}: {mixtures.change(setting)}{'' if setting in settings else '. It cannot act here'}")
    say(f"{_method(chosen)}\nCost: at most {chosen.runs} training runs, less those that exist. {sizes_of_runs(plans)}")
    return partial(_carry_out, mixtures, chosen, where)


def _method(chosen: Design) -> str:
    seeds = counted(len(chosen.seeds), "seed")
    if chosen.is_sampled:
        return f"The mixtures are too many for the budget, so they are sampled: each of {seeds} draws its own."
    return f"Every mixture is trained with {seeds}. They make {chosen.runs // len(chosen.seeds)} distinct cells a seed."


def _carry_out(mixtures: Mixtures, chosen: Design, where: str) -> Answer:
    found = attribute(chosen, mixtures.cell_of, mixtures.train, mixtures.faults)
    gap = f"{mixtures.second.name} minus {mixtures.first.name}"
    shown = [
        (x, test) for i, (x, test) in enumerate(found.interactions.items()) if i < SHOWN_INTERACTIONS or test.is_real
    ]
    sections = [
        [(f"The gap: {gap}", found.gap)],
        [(f"{_short(setting)}: {mixtures.change(setting)}", test) for (setting,), test in found.shares.items()],
        [(" × ".join(map(_short, pair)), test) for pair, test in shown],
    ]
    lines = [Line(name, x.gap, x.is_real, index) for index, section in enumerate(sections) for name, x in section]
    rows = [[Entry(name), Entry.gap(x), Entry(x.verdict)] for section in sections for name, x in section]
    how = "A setting's Shapley share is its effect, averaged over the orders in which the settings can be changed."
    more = "An interaction is what two changes add beyond their separate effects. The intervals are at 95%."
    real = "Real means significant after correction, so an interval may exclude 0 and still be marked as not shown."
    headings = list(map(Heading, ["", "points", "verdict"]))
    sheet = Sheet("shares", f"Shares of the gap on {where}", headings, rows, [how, more, real])
    left_out = [setting for setting in mixtures.keys if setting not in chosen.settings]
    data = {
        "gap": in_points(found.gap.gap),
        "shares": [
            {"setting": x, "keys": mixtures.keys[x], **in_points(test.gap), "real": test.is_real}
            for (x,), test in found.shares.items()
        ],
        "interactions": [{"settings": x, **in_points(t.gap), "real": t.is_real} for x, t in found.interactions.items()],
        "left_out": left_out,
        "sampled": chosen.is_sampled,
        "seeds": chosen.seeds,
        "warnings": (warnings := list(fault_notes("a mixture", mixtures.results.values()))),
    }
    idle = [f"Left out, since they cannot act here: {', '.join(left_out)}."] if left_out else []
    sentence = " ".join(_sentences(found, mixtures, f"On {where}, {gap} is {points(found.gap.gap)}"))
    forest = Forest(f"On {where}", lines, "Points of accuracy")
    return Answer([sentence, *warnings], [sheet], forest, [_method(chosen), *idle], data)


def _sentences(found: Attribution, mixtures: Mixtures, gap: str) -> Iterator[str]:
    def share(setting: str, test: DifferenceTest) -> str:
        return f"{_short(setting)} ({mixtures.change(setting)}) accounts for {points(test.gap)}"

    doubt = "but some of its runs had faults" if found.gap.faults else "which is not shown to be a real difference"
    yield f"{gap}." if found.gap.is_real else f"{gap}, {doubt}."
    if all(test.faults for test in found.shares.values()):
        yield "There is no verdict on the shares, since some mixtures had faults."
    elif real := [share(setting, test) for (setting,), test in found.shares.items() if test.is_real]:
        rest = " No other share is shown to be real." if len(real) < len(found.shares) else ""
        yield f"Of that, {listed(real)}.{rest}"
    else:
        (setting,), test = next(iter(found.shares.items()))
        yield f"No setting's share is shown to be real. The largest is that {share(setting, test)}."
    for pair, test in [each for each in found.interactions.items() if each[1].is_real][:1]:
        yield f"The largest real interaction is that of {listed(list(map(_short, pair)))}, with {points(test.gap)}."


def _short(setting: str) -> str:
    return setting.removeprefix("objective.").removeprefix("train.")
