"""How a question reads a recipe with stages.

Its *main stages* are the last ones that learn from one thing: rewards, solutions or a teacher. Those before them
prepare the model, as SFT does before RL. `compare` tunes the main stages' rate, and `why` mixes their settings.
"""

from collections.abc import Sequence
from math import ceil
from operator import attrgetter

from ablate.analysis.reading.names import learns_from
from ablate.cell.plan import Plan
from ablate.config.keys import KEYS
from ablate.config.schema import Config
from ablate.config.stages import staged, stages_of, with_values
from ablate.sweep.composer import Job


def earlier_and_main(config: Config) -> tuple[list[Config], list[Config]]:
    """Return the stages before the main ones, and the main ones. Those begin only once the policy has a rate."""
    stages = stages_of(config)
    kinds = [learns_from(stage.objective.source, stage.objective.weight) for stage in stages]
    count = max((number for number, kind in enumerate(kinds, 1) if kind != kinds[-1]), default=0)
    count = next((index for index in range(count, len(stages)) if stages[index].train.learning_rate), count)
    return stages[:count], stages[count:]


def main_rate(config: Config) -> float:
    """Return the learning rate with which the main stages begin."""
    return earlier_and_main(config)[1][0].train.learning_rate


def at_rate(job: Job, rate: float) -> Job:
    """Return the job with this main rate. A later stage's rate keeps its ratio to it."""
    earlier, main = earlier_and_main(job.config)
    before = main[0].train.learning_rate
    if rate == before:
        return job

    def scaled(own: float) -> float:
        return rate if own == before else float(f"{own * rate / before:.3g}")

    main = [with_values(stage, {"train.learning_rate": scaled(stage.train.learning_rate)}) for stage in main]
    return with_stages(job, [*earlier, *main])


def shortened(job: Job, plan: Plan, share: float) -> Job:
    """Return the job that ends after a share of its main stages. `plan` is its own."""
    earlier, main = earlier_and_main(job.config)
    if job.config.train.max_tokens and main[0].objective.source == "rollouts":
        return job.with_values({"train.max_tokens": ceil(share * job.config.train.max_tokens)})
    lengths = main_lengths(plan)
    return with_stages(job, [*earlier, *lasting(main, lengths, ceil(share * sum(lengths)))])


def main_lengths(plan: Plan) -> list[int]:
    """Return the steps of each main stage."""
    return [stage.train.steps or 0 for stage in earlier_and_main(plan.config)[1]]


def lasting(stages: Sequence[Config], lengths: Sequence[int], steps: int) -> list[Config]:
    """Return stages of these lengths, cut off or with the last one prolonged so that they take so many steps."""
    kept, left = [], steps
    for stage, length in zip(stages, [*lengths[:-1], steps], strict=True):
        if left > 0:
            kept.append(with_values(stage, {"train.steps": min(length, left), "train.epochs": None}))
        left -= length
    return kept


def with_stages(job: Job, stages: Sequence[Config]) -> Job:
    config = staged(stages)
    return job.with_values({key: attrgetter(key)(config) for key in differences(job.config, config)})


def differences(first: Config, second: Config) -> list[str]:
    """Return the keys whose values differ. A mapping of the user's own, such as `objective.options`, is one key."""
    return [key for key in KEYS if attrgetter(key)(first) != attrgetter(key)(second)]


def untuned_rates(plan: Plan) -> list[dict[str, float]]:
    """Return the first step, the last step and the learning rate of each stretch before the main stages."""
    stretches: list[dict[str, float]] = []
    step = 0
    for stage in earlier_and_main(plan.config)[0]:
        if not stretches or stretches[-1]["learning_rate"] != stage.train.learning_rate:
            stretches.append({"first_step": step + 1, "last_step": step, "learning_rate": stage.train.learning_rate})
        step += stage.train.steps or 0
        stretches[-1]["last_step"] = step
    return stretches


def untuned_text(name: str, stretches: Sequence[dict[str, float]]) -> str:
    """Return words such as "0.003 in steps 1 to 10 of sft_then_grpo"."""
    last, rates = stretches[-1]["last_step"], dict.fromkeys(f"{own['learning_rate']:g}" for own in stretches)
    return f"{', '.join(rates)} in {f'steps 1 to {last}' if last > 1 else 'step 1'} of {name}"
