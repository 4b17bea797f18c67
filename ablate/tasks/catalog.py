"""The training sets and benchmarks, by the names that configs use."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property, lru_cache, partial

from ablate.config.environment import ENV
from ablate.config.schema import GYM, DataConfig, FileConfig
from ablate.system.errors import AblateError
from ablate.system.seeds import permutation
from ablate.tasks import countdown, gsm8k, gym, published, seeded, stories, toy, word_problems
from ablate.tasks.problems import Problem
from ablate.tasks.readers import read_source
from ablate.tasks.readers.rows import Reading
from ablate.tasks.readers.table import ReadSettings
from ablate.tasks.repeats import question_keys, repeat_groups

Loader = Callable[[], Sequence[Problem]]

DEFAULT_VALIDATION = 500
_permutation = lru_cache(maxsize=16)(permutation)
_readings: dict[tuple[str | None, str, str, bool, bool], Reading] = {}


@dataclass(frozen=True)
class Benchmark:
    """A test set, with its default sampling temperature."""

    problems: Loader
    temperature: float = 0.0
    examples: Loader | None = None  # the pool of few-shot examples; None selects those in examples.py


@dataclass(frozen=True)
class Split:
    """The problems that a cell trains on, and those held out for validation."""

    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    total: int  # problems in the source

    @cached_property
    def longest(self) -> Problem:
        """The training problem with the longest question."""
        return max(self.train, key=lambda problem: len(problem.question))


TRAINING_SETS: dict[str, Loader] = {
    "gsm8k": partial(gsm8k.problems, "train"),
    "countdown": partial(countdown.problems, "train"),
    "mawps": word_problems.mawps,
    "stories": partial(stories.problems, "train"),
    "toy": partial(toy.problems, "train"),
}
BENCHMARKS = {
    "gsm8k": Benchmark(partial(gsm8k.problems, "test"), examples=TRAINING_SETS["gsm8k"]),
    **{name: Benchmark(partial(published.problems, name)) for name in published.PUBLISHED},
    "svamp_sampled": Benchmark(partial(published.problems, "svamp"), 1.0),
    "countdown": Benchmark(partial(countdown.problems, "test"), examples=TRAINING_SETS["countdown"]),
    "stories": Benchmark(partial(stories.problems, "test"), 1.0, TRAINING_SETS["stories"]),
    "stories_greedy": Benchmark(partial(stories.problems, "test"), 0.0, TRAINING_SETS["stories"]),
    "toy": Benchmark(partial(toy.problems, "test"), 1.0, TRAINING_SETS["toy"]),
    "toy_greedy": Benchmark(partial(toy.problems, "test"), 0.0, TRAINING_SETS["toy"]),
    "toy_validation": Benchmark(partial(toy.problems, "validation"), 1.0, TRAINING_SETS["toy"]),
}


def split(data: DataConfig, needs_gold: bool = True) -> Split:
    """Draw training problems from the start of one seeded order and validation ones from its end.

    The validation questions are distinct, and no repeat of one is trained on.
    """
    if data.name == GYM:
        return _gym_split(data)
    if data.name == ENV:
        return _seeded_split(data)
    if data.name == "file":
        source: Sequence[Problem] = file_problems(data, "data", needs_gold, data.turns == "all")
    elif data.name in TRAINING_SETS:
        source = TRAINING_SETS[data.name]()
    else:
        raise AblateError(
            f"There is no training set {data.name}. Choose from: {', '.join(TRAINING_SETS)}, {GYM}, {ENV}, file."
        )
    name = data.path or data.name
    order = _permutation(len(source), "data", data.seed)
    # Our own sets have no instructions, and the search for those is slow.
    keys: Sequence[Hashable] = (
        repeat_groups(source) if data.name == "file" else _built_in_keys(TRAINING_SETS[data.name])
    )
    held_out = _distinct(reversed(order), keys, count=data.validation or 0)
    held_out_keys = {keys[index] for index in held_out}
    available = [index for index in order if keys[index] not in held_out_keys]
    if not available:
        raise AblateError(
            f"data.validation={data.validation} leaves none of the {len(set(keys))} distinct problems of {name}. "
            "Lower it."
        )
    if data.size and data.size > len(available):
        besides = f" besides data.validation={data.validation}" if data.validation else ""
        raise AblateError(
            f"data.size={data.size}, but {name} has {len(available)} problems{besides}. Lower it, or give null for all."
        )
    trained = available[: data.size]
    if data.validation is None:
        trained_keys = {keys[index] for index in trained}
        untrained = (index for index in reversed(order) if keys[index] not in trained_keys)
        held_out = _distinct(untrained, keys, count=DEFAULT_VALIDATION)
    return Split(
        train=tuple(source[index] for index in sorted(trained)),
        validation=tuple(source[index] for index in sorted(held_out)),
        total=len(source),
    )


@cache
def _built_in_keys(training_set: Loader) -> list[str]:
    return question_keys(training_set())


def _distinct(indices: Iterable[int], keys: Sequence[Hashable], count: int) -> list[int]:
    """Return the first `count` of these indices that repeat no earlier one's question."""
    first_with_key: dict[Hashable, int] = {}
    for index in indices:
        if len(first_with_key) == count:
            break
        first_with_key.setdefault(keys[index], index)
    return list(first_with_key.values())


def _gym_split(data: DataConfig) -> Split:
    """Generate the training problems, and after them those for validation. `data.seed` has no draw to decide."""
    size, held_out = data.size or gym.TRAINING_SIZE, gym.VALIDATION_SIZE if data.validation is None else data.validation
    source = gym.problems(data.task, data.options, "train", size + held_out)
    if data.size is None and len(source) < size + held_out:
        size = len(source) - (data.validation or 0)
    if not 0 < size <= len(source) - (data.validation or 0):
        raise AblateError(
            f"{data.task} has only {len(source)} different questions to train on. Lower data.size or data.validation, "
            "or give it wider data.options."
        )
    return Split(source[:size], source[size:], len(source))


def _seeded_split(data: DataConfig) -> Split:
    """Return the seeds that an environment makes its problems from."""
    size = data.size or seeded.TRAINING_SIZE
    held_out = seeded.VALIDATION_SIZE if data.validation is None else data.validation
    if max(size, held_out) > seeded.MOST_PROBLEMS:
        raise AblateError(f"An environment has up to {seeded.MOST_PROBLEMS:,} seeds for data.size or data.validation.")
    return Split(seeded.problems("train", size, data.seed), seeded.problems("validation", held_out), size + held_out)


def file_problems(file: FileConfig, section: str, needs_gold: bool, whole_chats: bool = False) -> tuple[Problem, ...]:
    """Return a user's problems. They are read once, until `forget_files` is called."""
    file = FileConfig(**{key.name: getattr(file, key.name) for key in fields(FileConfig)})
    if (key := (file.path, repr(file), section, needs_gold, whole_chats)) not in _readings:
        _readings[key] = read_source(ReadSettings(file, section, needs_gold, whole_chats))
    return _readings[key].problems


def ignored_columns() -> dict[str | None, tuple[str, ...]]:
    """Return, for each source that was read, the columns that neither the model nor the grader sees."""
    return {path: reading.ignored for (path, *_), reading in _readings.items() if reading.ignored}


def forget_files() -> None:
    """Drop the problems that were read, as a file or what a generator reads may change between two sweeps."""
    _readings.clear()
