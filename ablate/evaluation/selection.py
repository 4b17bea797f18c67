"""Which benchmarks a config asks for: ablate's own, the validation split and the user's files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from ablate.config.environment import ENV
from ablate.config.schema import GYM, Config, EvalFileConfig, own_verifier
from ablate.environments.loading import EnvironmentCode
from ablate.plugins.code import UserCode
from ablate.plugins.rewards import UserFunction, load_function
from ablate.setting import FILE_NAME
from ablate.system.errors import AblateError
from ablate.tasks import catalog, gym, seeded
from ablate.tasks.catalog import BENCHMARKS, Benchmark
from ablate.tasks.readers.generated import generator_at

_RESERVED = (*BENCHMARKS, GYM, ENV, "validation", "file")
_FILE_KEYS = [key.name for key in fields(EvalFileConfig)]


@dataclass(frozen=True)
class Selected:
    """A benchmark that a config asks for, with the user's code that goes with it."""

    name: str
    benchmark: Benchmark
    verifier: UserFunction | None = None
    generator: UserCode | None = None  # of its problems
    environment: EnvironmentCode | None = None  # in which it is played. None is a single turn


def at_the_end(config: Config, environment: EnvironmentCode | None = None) -> list[Selected]:
    """Return the benchmarks of the final evaluation. A test file that is given is always among them."""
    files = _files(config)
    names = [*config.eval.benchmarks, *(config.eval.every_benchmarks or ()), *files]
    if own_verifier(config.eval.verifier) and not files and {"validation", ENV}.isdisjoint(names):
        raise AblateError("eval.verifier judges your own problems, and there are none. Set eval.path, or drop it.")
    return _selected([*config.eval.benchmarks, *files], config, environment)


def during_training(config: Config, environment: EnvironmentCode | None = None) -> list[Selected]:
    """Return the benchmarks that are evaluated every `eval.every` steps."""
    if config.eval.every is None:
        return []
    chosen = config.eval.every_benchmarks
    selected = at_the_end(config, environment) if chosen is None else _selected(chosen, config, environment)
    if not selected:
        raise AblateError("eval.every is set, but there is nothing to evaluate. Set eval.every_benchmarks, or drop it.")
    return selected


def _selected(names: Sequence[str], config: Config, environment: EnvironmentCode | None) -> list[Selected]:
    files = _files(config)
    if "file" in names and not files:
        raise AblateError("eval=file needs a file. Set eval.path, or +eval.files.NAME=PATH for several.")
    selected = []
    for name in dict.fromkeys(each for asked in names for each in (files if asked == "file" else [asked])):
        if name in BENCHMARKS:
            test = Selected(name, BENCHMARKS[name])
        elif name == GYM:
            test = _gym(config)
        elif name == ENV:
            test = _seeded(config, environment)
        elif name == "validation":
            test = _validation(config, environment)
        elif name in files:
            test = _own(name, *files[name], config, environment)
        else:
            raise AblateError(f"There is no benchmark {name}. Choose from: {', '.join([*_RESERVED, *files])}.")
        selected.append(replace(test, environment=_played_in(environment, name, config)))
    return selected


def _played_in(environment: EnvironmentCode | None, name: str, config: Config) -> EnvironmentCode | None:
    """Return the environment as a benchmark is played in it, or None if that has a single turn."""
    if not environment:
        return None
    # One that makes its own problems can play no others, which then show what carries over to plain questions.
    is_seeded = name == ENV or (name == "validation" and config.data.name == ENV)
    if not is_seeded and (environment.is_game or config.data.name == ENV):
        return None
    settings = replace(environment.config, max_turns=config.eval.max_turns or config.env.max_turns)
    is_ours = name in BENCHMARKS or name == GYM  # no code of a user's judges these
    return replace(environment, config=settings, gives_rewards=environment.gives_rewards and not is_ours)


def _seeded(config: Config, environment: EnvironmentCode | None) -> Selected:
    """Return the test seeds of an environment. They are sampled, since a greedy policy may walk in a circle."""
    if not environment or not (environment.is_game or config.data.name == ENV):
        raise AblateError(
            f"eval={ENV} needs an environment that makes its own problems. Set env.factory and data={ENV}."
        )
    test = Benchmark(partial(seeded.problems, "test", seeded.TEST_SIZE), temperature=1.0)
    return Selected(f"{ENV}_{environment.name}", test, _verifier(config.test_verifier, "eval", config))


def _validation(config: Config, environment: EnvironmentCode | None) -> Selected:
    """Return the held-out training problems, which the training's verifier judges unless `eval.verifier` is set."""
    verifier = _verifier(config.test_verifier, "eval", config)
    # Skipping other rows than training does would shift the draw, and mix the two sets.
    needs_gold = config.needs_gold if config.data.bad_rows == "skip" else _is_graded(verifier, environment)
    split = catalog.split(config.data, needs_gold)
    if not split.validation:
        raise AblateError("No problems are held out of training. Set data.validation to their number.")
    examples = catalog.TRAINING_SETS.get(config.data.name)
    temperature = 1.0 if config.data.name == ENV else 0.0
    return Selected("validation", Benchmark(lambda: split.validation, temperature, examples), verifier)


def _gym(config: Config) -> Selected:
    """Return the test problems of `eval.task`. Those of the task that is trained on start from its options."""
    task = config.eval.task or config.data.task
    options = (config.data.options if task == config.data.task else {}) | config.eval.options
    test = partial(gym.problems, task, options, "test", gym.TEST_SIZE)
    return Selected(
        f"{GYM}_{task}", Benchmark(test, examples=partial(gym.problems, task, options, "train", gym.VALIDATION_SIZE))
    )


def _own(
    name: str, section: str, file: EvalFileConfig, config: Config, environment: EnvironmentCode | None
) -> Selected:
    verifier = _verifier(file.verifier, section, config)
    needs_gold = _is_graded(verifier, _played_in(environment, name, config))
    problems = Benchmark(lambda: catalog.file_problems(file, section, needs_gold))
    return Selected(name, problems, verifier, generator_at(file.path, f"{section}.path"))


def _is_graded(verifier: UserFunction | None, environment: EnvironmentCode | None) -> bool:
    return not (verifier or (environment and environment.gives_rewards))


def _verifier(spec: str | None, section: str, config: Config) -> UserFunction | None:
    if not (spec := own_verifier(spec)):
        return None
    key = "reward.verifier" if spec == config.reward.verifier else f"{section}.verifier"
    return load_function(spec, key, config.reward.conversational)


def _files(config: Config) -> dict[str, tuple[str, EvalFileConfig]]:
    """Return each test file's key prefix and settings, by name. The keys under `eval.` are every file's defaults."""
    shared: dict[str, Any] = {key: getattr(config.eval, key) for key in _FILE_KEYS}
    shared["verifier"] = config.test_verifier
    files = {}
    if config.eval.path:
        last_part = Path(config.eval.path).expanduser().resolve().name.rpartition(".py:")[2]
        name = re.sub(r"[^\w-]+", "_", last_part.split(".")[0]).strip("_-")
        # Results from a file called gsm8k.csv must not pass for GSM8K's.
        name = f"{name[:60]}_file" if name.lower() in _RESERVED else name[:60] or "own"
        files[name] = "eval", EvalFileConfig(**shared)
    for name, given in config.eval.files.items():
        section = f"eval.files.{name}"
        if not FILE_NAME.holds(name):
            raise AblateError(f"{section} is not a valid name. {FILE_NAME.fix}.")
        if name.lower() in _RESERVED or name in files:
            raise AblateError(f"{section} has the name of another benchmark. Choose another name.")
        files[name] = section, EvalFileConfig(**shared | _settings(given, section))
    return files


def _settings(given: Any, section: str) -> dict[str, Any]:
    settings = given if isinstance(given, Mapping) else {"path": given}
    if unknown := [key for key in settings if key not in _FILE_KEYS]:
        raise AblateError(f"Unknown key {section}.{unknown[0]}. Choose from: {', '.join(_FILE_KEYS)}.")
    if not settings.get("path") or isinstance(settings["path"], list):
        raise AblateError(f"{section} needs one file. Set +{section}.path.")
    texts: dict[str, Any] = {key: None if value is None else str(value) for key, value in settings.items()}
    if "ignore_columns" in settings:
        ignored = settings["ignore_columns"] or []
        texts["ignore_columns"] = list(map(str, ignored if isinstance(ignored, list) else [ignored]))
    return texts
