"""Refuse a teacher that could not score a stage's rollouts, before any weights are loaded."""

from ablate.cell.plan import Plan
from ablate.models.dry_run import check_head_ahead
from ablate.models.loading import load_tokenizer
from ablate.models.source import ModelSource, check_access
from ablate.models.teacher_source import about_the_teacher
from ablate.models.tokenizer import ChatTokenizer
from ablate.models.weight_checks import check_weights
from ablate.system.errors import AblateError
from ablate.tasks.prompts import Prompt, prompt_for, prompt_with_solution


def check_teacher(stage: Plan, tokenizer: ChatTokenizer) -> tuple[list[Prompt], int | None]:
    """Raise if the stage's teacher does not fit. Return the prompts that it reads, and the tokens that it can hold."""
    config = stage.config
    if stage.teacher:
        return [prompt_for(problem, config.prompt) for problem in stage.problems], _check_model(
            stage.teacher, tokenizer
        )
    if empty := [problem.id for problem in stage.problems if not (problem.gold or problem.reasoning)]:
        raise AblateError(
            f"{config.objective.name} shows the teacher each problem's solution, but {len(empty)} problems have "
            f"neither a solution nor an answer, such as problem {empty[0]}. Fill them in, or set data.solution_column."
        )
    return [prompt_with_solution(problem, config) for problem in stage.problems], tokenizer.max_positions


def _check_model(teacher: ModelSource, of_policy: ChatTokenizer) -> int | None:
    """Raise unless each of the policy's tokens is the same to the teacher, which may have more. Return its context."""
    with about_the_teacher():
        check_access(teacher)
        of_teacher = load_tokenizer(teacher)
        check_weights(teacher)
        check_head_ahead(teacher)
    known = of_teacher.pretrained.get_vocab()
    others = [(index, token) for token, index in of_policy.pretrained.get_vocab().items() if known.get(token) != index]
    if others:
        index, token = min(others)
        theirs = f"is {known[token]} to the teacher" if token in known else "is unknown to the teacher"
        raise AblateError(
            f"The teacher {teacher.path} has another vocabulary than the policy, so it cannot score the same tokens: "
            f"{token!r} has the id {index}, and {theirs}. Choose a teacher with the policy's tokenizer."
        )
    return of_teacher.max_positions
