"""The training sets and benchmarks, by the names that configs use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from ablate.errors import AblateError
from ablate.tasks import gsm8k, toy
from ablate.tasks.problems import Problem, draw

Source = Callable[[], Sequence[Problem]]


@dataclass(frozen=True)
class Benchmark:
    problems: Source
    temperature: float = 0.0


TRAINING_SETS: dict[str, Source] = {
    "gsm8k": partial(gsm8k.problems, "train"),
    "toy": partial(toy.problems, "train"),
}
BENCHMARKS = {
    "gsm8k": Benchmark(partial(gsm8k.problems, "test")),
    "toy": Benchmark(partial(toy.problems, "test"), temperature=1.0),
    "toy_greedy": Benchmark(partial(toy.problems, "test")),
    "toy_validation": Benchmark(partial(toy.problems, "validation"), temperature=1.0),
}


@cache
def training_problems(name: str, size: int | None, seed: int) -> tuple[Problem, ...]:
    if name not in TRAINING_SETS:
        raise AblateError(f"There is no training set {name}. Choose from: {', '.join(TRAINING_SETS)}.")
    problems = TRAINING_SETS[name]()
    if size is not None and size > len(problems):
        raise AblateError(f"data.size={size}, but {name} has {len(problems)} problems. Lower it, or give null for all.")
    return tuple(draw(problems, size, "data", seed))


def benchmark(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise AblateError(f"There is no benchmark {name}. Choose from: {', '.join(BENCHMARKS)}.")
    return BENCHMARKS[name]
