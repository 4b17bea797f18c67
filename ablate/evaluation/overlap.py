"""Keep the problems that a cell trains or is tuned on out of its tests, as `eval.overlap` asks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from ablate.config.environment import ENV
from ablate.config.schema import GYM, Config, DataConfig
from ablate.environments.loading import EnvironmentCode
from ablate.evaluation.selection import Selected
from ablate.evaluation.spec import Evaluation, evaluation
from ablate.system.errors import AblateError
from ablate.tasks import catalog
from ablate.tasks.problems import Problem
from ablate.tasks.repeats import found_among

Trained = Sequence[tuple[DataConfig, catalog.Split]]  # the data of each stage


@dataclass(frozen=True)
class Seen:
    """Problems that the model, or the choice of its settings, has seen before the test."""

    problems: Sequence[Problem]
    description: str  # follows "are" in a sentence
    fix: str


def checked_evaluation(selected: Selected, config: Config, trained: Trained) -> Evaluation:
    """Return the evaluation of a benchmark, with its overlap refused, dropped or counted.

    Besides the `trained` problems, the model has seen the prompt's example.
    """
    sources = _seen(selected, config, trained)
    if config.eval.overlap == "drop":
        return _without(sources, selected, config)
    drawn = evaluation(selected, config)
    shared_ids: set[str] = set()
    for source in sources:
        shared = _shared(drawn.problems, source, selected.environment)
        if shared and config.eval.overlap == "refuse":
            raise AblateError(
                f"{len(shared)} of the {len(drawn.problems)} test problems of {selected.name} are "
                f"{source.description}, such as problem {shared[0].id}, so its accuracy would be too high. "
                f"{source.fix}, or set eval.overlap=drop to test on the others only. With eval.overlap=allow they are "
                "tested, and every figure that rests on them is marked."
            )
        shared_ids |= {problem.id for problem in shared}
    return replace(drawn, overlap=len(shared_ids))


def _without(sources: Sequence[Seen], selected: Selected, config: Config) -> Evaluation:
    """Draw from the problems that were not seen. The result counts as a part of the benchmark, not as the whole."""
    everything = selected.benchmark.problems()
    shared_ids = {problem.id for source in sources for problem in _shared(everything, source, selected.environment)}
    unseen = [problem for problem in everything if problem.id not in shared_ids]
    if not unseen:
        raise AblateError(
            f"eval.overlap=drop leaves none of the {len(everything)} test problems of {selected.name}, since all are "
            "trained or tuned on. Test on other problems, or hold some out with data.validation and eval=validation."
        )
    narrowed = replace(selected, benchmark=replace(selected.benchmark, problems=lambda: unseen))
    return replace(evaluation(narrowed, config), total=len(everything), dropped=len(everything) - len(unseen))


def _shared(problems: Sequence[Problem], source: Seen, environment: EnvironmentCode | None) -> list[Problem]:
    """Return the problems whose question was seen, but for those that the environment makes a new task of."""
    shared = list(compress(problems, found_among(problems, source.problems)))
    if not environment:
        return shared
    seen_tasks = set(map(environment.task_of, source.problems))
    if () in seen_tasks:  # without the columns, only the questions can be compared
        return shared
    return [problem for problem in shared if not (task := environment.task_of(problem)) or task in seen_tasks]


def _seen(selected: Selected, config: Config, trained: Trained) -> list[Seen]:
    sources = []
    if config.prompt.example:
        example = Problem("example", config.prompt.example[0], gold="")
        sources.append(Seen([example], "shown with their answer as prompt.example", "Choose another example"))
    for data, split in trained:
        sources += _seen_in(data, split, selected, is_last=data == config.data)
    return sources


def _seen_in(data: DataConfig, split: catalog.Split, selected: Selected, is_last: bool) -> list[Seen]:
    """Return what a stage's data shows. Only the last stage's is tuned on, and `eval=validation` is its split."""
    own_validation = f"{data.name}_validation"
    # ablate has made these splits disjoint itself, and reasoning-gym's questions may differ in nothing but their case.
    is_generated_apart = data.name == GYM and selected.benchmark.problems()[0].kind == GYM
    is_generated_apart |= data.name == ENV  # seeds are no questions, and each split has its own
    if selected.name == own_validation or (selected.name == "validation" and is_last) or is_generated_apart:
        return []
    name = data.path or data.name
    sources = [Seen(split.train, f"among the training problems of {name}", "Remove them from one of the two")]
    tuned_on = f"among the validation problems of {name}, on which settings are tuned"
    if is_last and split.validation:
        sources.append(Seen(split.validation, tuned_on, "Remove them from one of the two, set data.validation=0"))
    if is_last and own_validation in catalog.BENCHMARKS:
        sources.append(Seen(catalog.BENCHMARKS[own_validation].problems(), tuned_on, "Remove them from the test"))
    return sources
