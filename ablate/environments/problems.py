"""Which problems a cell with an environment trains and is tested on. A game needs no data, and takes none."""

from dataclasses import replace

from ablate.config.environment import ENV
from ablate.config.schema import Config, DataConfig
from ablate.config.stages import staged, stages_of
from ablate.environments.loading import EnvironmentCode
from ablate.system.errors import AblateError


def with_own_problems(config: Config, environment: EnvironmentCode | None) -> Config:
    """Return the config with the environment's seeds as its data and its test, if the environment makes problems."""
    if not environment:
        return config
    stages = [_with_seeds(stage) if environment.is_game else stage for stage in stages_of(config)]
    if not (environment.is_game or stages[-1].data.name == ENV):
        return config
    tests, every = config.eval, config.eval.every_benchmarks
    tests = replace(tests, benchmarks=_own_tests(tests.benchmarks), every_benchmarks=every and _own_tests(every))
    return staged([replace(stage, eval=tests) for stage in stages])


def _with_seeds(config: Config) -> Config:
    """Replace a stage's data by seeds. SFT keeps a user's file, which may hold games that were played elsewhere."""
    data, source = config.data, config.objective.source
    if data.name == "file" and source == "solutions":
        return config
    if data.name == "file" and source == "rollouts":
        raise AblateError(f"{config.env.factory} is a game, which makes its own problems from seeds. Set data={ENV}.")
    seeds = DataConfig(name=ENV, size=data.size, seed=data.seed, validation=data.validation)
    return replace(config, data=replace(seeds, sampler=data.sampler, sampler_options=data.sampler_options))


def _own_tests(names: list[str]) -> list[str]:
    """Return the benchmarks as they are if one is the environment's own. Else its own take their place."""
    if {ENV, "validation"}.intersection(names):
        return names
    return list(dict.fromkeys("validation" if name.endswith("_validation") else ENV for name in names))
