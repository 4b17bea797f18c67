"""What `data.sampler` and `objective.retire_at` ask for together."""

from ablate.config.schema import SAMPLERS, Config

SOLVED = 0.9  # the pass rate at which `skip_solved` retires a problem, which is ScaleRL's


def sampler_in_effect(config: Config) -> str:
    """Return `data.sampler`. Without rollouts nothing is ever solved, so `skip_solved` only shuffles."""
    is_idle = config.data.sampler == "skip_solved" and config.objective.source != "rollouts"
    return "shuffle" if is_idle else config.data.sampler


def own_sampler(config: Config) -> str | None:
    """Return the user's class that `data.sampler` names, if it names one."""
    return None if config.data.sampler in SAMPLERS else config.data.sampler


def retires_problems(config: Config) -> bool:
    is_asked = config.data.sampler == "skip_solved" or config.objective.retire_at is not None
    return is_asked and config.objective.source == "rollouts"


def retirement_rate(config: Config) -> float:
    """Return the pass rate from which a problem counts as solved."""
    return config.objective.retire_at or SOLVED
