"""`explain`'s forecast: sample batches until the objectives' ranking is clear or the budget is spent, and say which."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import floor, log10
from typing import Any

from ablate.analysis.inference.forecast import Jackknife, Ranking, change_along, change_per_step, signal_to_noise
from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import counted, listed
from ablate.cell.plan import Plan
from ablate.cell.ranks import run_on_all_ranks
from ablate.cell.runtime import Runtime
from ablate.config.schema import Config
from ablate.objectives.parts import has_critic
from ablate.system.progress import track
from ablate.training.checkpoints import Checkpoint
from ablate.training.gradient_samples import GradientSamples
from ablate.training.step import Training

LEAST_BATCHES, USUAL_BATCHES, MOST_BATCHES = 4, 8, 256
MOST_DECAY = 0.01  # the share of the weights that decay takes in a step. Beyond it, the first order misses the harm
LOOKS = (4, 8, 16, 32, 64, 128)  # the numbers of batches at which a clear ranking ends the sampling


@dataclass(frozen=True)
class ObjectiveForecast:
    """What one step of an objective is expected to change. An outcome that hardly varied has no forecast."""

    objective: str
    learning_rate: float
    updates: int  # of a step
    accuracy: Estimate | None  # in points
    length: Estimate | None  # in tokens
    signal_to_noise: Estimate | None
    ahead_of: list[str]
    level_with: list[str]


@dataclass(frozen=True)
class Forecast:
    """The objectives' forecasts, from the highest gain down, and how the sampling ended."""

    objectives: list[ObjectiveForecast]
    step: int  # after which the weights were taken
    batches: int
    rollouts: int
    open_pairs: int | None  # None if accuracy has no forecast

    @property
    def is_clear(self) -> bool:
        return self.open_pairs == 0


def why_no_forecast(config: Config, others: list[Config]) -> str | None:
    """Return why an objective that trains gets no forecast beside these others, if it does not."""
    if config.train.optimizer != "adamw":
        return "the forecast knows only AdamW's step"
    if config.train.learning_rate * config.train.weight_decay * config.train.updates_per_step > MOST_DECAY:
        return f"weight decay takes over {MOST_DECAY:.0%} of the weights in a step, which is too much to extrapolate"
    if has_critic(config.objective):
        return "its gradient depends on a critic that it has yet to learn"
    if not any(other.objective.source == "rollouts" and not has_critic(other.objective) for other in others):
        return "accuracy is measured on the rollouts of an objective such as grpo, and none is given"
    return None


def forecast(plans: Mapping[str, Plan], budget: int, checkpoint: Checkpoint | None) -> Forecast:
    """Forecast the last stage of each plan, at the checkpoint's weights or else at the untrained ones."""
    return run_on_all_ranks(partial(_forecast, plans, budget, checkpoint), next(iter(plans.values())))


def _forecast(plans: Mapping[str, Plan], budget: int, checkpoint: Checkpoint | None, runtime: Runtime) -> Forecast:
    step = checkpoint.step if checkpoint else 0
    trainings = {name: _training(replace(runtime, plan=plan), checkpoint) for name, plan in plans.items()}
    configs = {name: training.stages[-1].config for name, training in trainings.items()}
    samples, looks = GradientSamples(trainings, step), [*(look for look in LOOKS if look < budget), budget]
    with track("forecast", budget) as advance:
        while True:
            samples.add_batch()
            advance(1, "")
            if samples.batches in looks:
                found = _from_samples(samples, configs, step, len(looks))
                if found.is_clear or samples.batches == budget:
                    return found


def _training(runtime: Runtime, checkpoint: Checkpoint | None) -> Training:
    """Return a plan's training as it stands before the step that follows the checkpoint."""
    training = runtime.training()
    if checkpoint:
        training.restore(checkpoint.step, dict(checkpoint.tensors))
        if "reference" in training.timeline.stage_at(checkpoint.step + 1).restart_at(checkpoint.step + 1):
            training.reference.restart()
    return training


def _from_samples(samples: GradientSamples, configs: Mapping[str, Config], step: int, looks: int) -> Forecast:
    gains, lengths = _changes(samples, configs, "accuracy"), _changes(samples, configs, "length")
    ranking = Ranking.of(gains, looks) if gains else None
    objectives = [
        ObjectiveForecast(
            objective=name,
            learning_rate=configs[name].train.learning_rate,
            updates=configs[name].train.updates_per_step,
            accuracy=gains[name].estimate() if gains else None,
            length=lengths[name].estimate() if lengths else None,
            signal_to_noise=signal_to_noise(samples.objectives[name].sums),
            ahead_of=list(ranking.ahead_of[name]) if ranking else [],
            level_with=list(ranking.level_with[name]) if ranking else [],
        )
        for name in (ranking.ahead_of if ranking else configs)
    ]
    return Forecast(objectives, step, samples.batches, samples.rollouts, ranking.open_pairs if ranking else None)


def _changes(samples: GradientSamples, configs: Mapping[str, Config], outcome: str) -> dict[str, Jackknife]:
    """Return each objective's change in an outcome. There is none if too few batches say anything about that."""
    of_the_outcome = samples.outcomes[outcome]
    if sum(bool(gradient.any()) for gradient in of_the_outcome) < LEAST_BATCHES:
        return {}
    changes, decay = {}, samples.decay()
    for name, own in samples.objectives.items():
        train = configs[name].train
        rate = train.learning_rate * samples.weights_per_kept
        scale = rate * train.updates_per_rollout
        by_gradient = change_per_step(own.sums, own.mean_squares, of_the_outcome, scale, train.adam_epsilon)
        changes[name] = by_gradient + change_along(rate * train.updates_per_step * decay, of_the_outcome)
    return changes


def as_data(found: Forecast | None) -> dict[str, Any]:
    """Return the keys of `--json` that belong to the forecast."""
    if found is None:
        return {"forecast": [], "step": None, "batches": 0, "rollouts": 0, "clear": False}
    rows = [asdict(own) for own in found.objectives]
    sampling = {"step": found.step, "batches": found.batches, "rollouts": found.rollouts, "clear": found.is_clear}
    return {"forecast": rows, **sampling}


def as_sheet(found: Forecast) -> Sheet:
    objectives = found.objectives
    columns = {
        "objective": [Entry(own.objective) for own in objectives],
        "rate": [Entry(f"{own.learning_rate:g}") for own in objectives],
        "accuracy, points": _entries([own.accuracy for own in objectives], sign="+"),
        "length, tokens": _entries([own.length for own in objectives], sign="+"),
        "signal to noise": _entries([own.signal_to_noise for own in objectives], sign=""),
        "ahead of": [Entry(listed(own.ahead_of) or "–") for own in objectives],
    }
    weights = f"the weights after step {found.step}" if found.step else "the untrained weights"
    notes = [
        f"The change in one step from {weights}, at the full rate and without a lag, with 95% intervals. Accuracy and "
        "length are those of training: on its problems, at its temperature and within its token limit.",
    ]
    if (updates := max(own.updates for own in objectives)) > 1:
        notes.append(f"A step with rollouts has {updates} updates. Each is taken to gain as much as the first.")
    notes.append(_how_it_ended(found))
    if any(own.level_with for own in objectives):
        columns["level with"] = [Entry(listed(own.level_with) or "–") for own in objectives]
        notes.append("Level objectives may still differ in what acts only later, such as a clip or a KL penalty.")
    notes.append(
        "This is a forecast of the next few steps, and no verdict. It sees neither a clip nor a collapse, and an "
        "objective that gains fastest at first can end last. `ablate compare` gives a verdict."
    )
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Sheet("forecast", "Forecast", list(map(Heading, columns)), rows, notes)


def _how_it_ended(found: Forecast) -> str:
    spent = f"{counted(found.batches, 'batch', 'es')} ({counted(found.rollouts, 'rollout')})"
    if found.open_pairs is None:
        return (
            f"The budget of {spent} is spent, and accuracy has no forecast: fewer than {LEAST_BATCHES} batches had a "
            "prompt with both right and wrong answers. Raise --batches, or choose problems that the model sometimes "
            "solves."
        )
    if len(found.objectives) == 1:
        subject, unclear = "The sign of the change in accuracy", ""
    else:
        subject, unclear = "The ranking", f" for {counted(found.open_pairs, 'pair')}"
    if found.is_clear and len(found.objectives) > 1 and not any(own.ahead_of for own in found.objectives):
        return f"After {spent} all are level, so the forecast cannot rank them."
    if found.is_clear:
        return f"{subject} was clear after {spent}."
    return f"{subject} is not clear{unclear}, and the budget of {spent} is spent. --batches raises it."


def _entries(estimates: list[Estimate | None], sign: str) -> list[Entry]:
    """Return a column's entries, with as many decimals as give its largest value two digits, and at least two."""
    largest = max((abs(estimate.value) for estimate in estimates if estimate), default=0)
    form = f"{sign}.{max(1 - floor(log10(largest)), 2) if largest else 2}f"
    entries = []
    for estimate in estimates:
        if estimate is None:
            entries.append(Entry("–"))
        else:
            value, low, high = (format(number + 0.0, form).replace("-", "−") for number in vars(estimate).values())
            entries.append(Entry(value, f"({low} to {high})"))
    return entries
