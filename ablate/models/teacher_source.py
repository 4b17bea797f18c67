"""Which model a config's `teacher.path` means. Nothing here loads weights."""

from collections.abc import Iterator
from contextlib import contextmanager

from ablate.config.annealing import extremes
from ablate.config.schema import Config
from ablate.models.source import ModelSource, resolve
from ablate.objectives.parts import active_parts
from ablate.system.errors import AblateError


def teacher_kind(stage: Config) -> str | None:
    """Return a stage's `objective.teacher_source`, or None if none of its steps reads a teacher."""
    kinds = [active_parts(config.objective).get("teacher_source") for config in extremes(stage)]
    return next(filter(None, kinds), None)


def resolve_teacher(stage: Config) -> ModelSource | None:
    """Pin down a stage's teacher, if that is a model of its own."""
    if teacher_kind(stage) != "model" or not stage.teacher.path:
        return None
    with about_the_teacher():
        return resolve(stage.teacher.path, stage.teacher.revision)


@contextmanager
def about_the_teacher() -> Iterator[None]:
    """Let an error about a model name the teacher's keys in the block, and not the policy's."""
    try:
        yield
    except AblateError as error:
        text = str(error).replace("model.path", "teacher.path").replace("model.revision", "teacher.revision")
        raise AblateError(f"The teacher cannot be used. {text}") from error
