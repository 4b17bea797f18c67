"""Refuse a cell in which the maths grader would judge answers that it cannot judge."""

from collections.abc import Sequence

from ablate.config.environment import ENV
from ablate.config.schema import Config
from ablate.environments.loading import EnvironmentCode
from ablate.evaluation.spec import Evaluation
from ablate.grading.suitability import check_suitable
from ablate.objectives.parts import active_parts, reads_correctness
from ablate.system.errors import AblateError
from ablate.tasks import catalog


def trains_on_graded_file(config: Config) -> bool:
    """Return whether training reads the grader's verdicts on the gold answers of a user's file."""
    reward, parts = config.reward, active_parts(config.objective)
    if config.objective.source != "rollouts" or config.data.name != "file" or config.training_verifier:
        return False
    return reward.control in ("none", "flipped") and bool(reward.correct or reads_correctness(parts))


def check_episodes_are_judged(config: Config, split: catalog.Split, environment: EnvironmentCode) -> None:
    """Refuse a stage in an environment that lacks solutions to imitate, or anything to tell a success by."""
    if config.objective.source == "solutions":
        if config.data.name == ENV and not environment.expert:
            raise AblateError(
                f"{config.objective.name} trains on solutions, and the seeds of {environment.name} have none. Set "
                "env.expert to a function that plays, or give chats with data=file and data.turns=all."
            )
        return
    is_read = config.reward.correct or reads_correctness(active_parts(config.objective))
    has_judge = environment.gives_rewards or config.training_verifier or all(problem.gold for problem in split.train)
    if is_read and not has_judge:
        raise AblateError(
            f"Nothing judges the episodes of {environment.name}: it has no get_reward, and some problems have no "
            "answer. Set reward.verifier, or train on your own reward.functions alone with reward.correct=0."
        )


def check_training_answers(config: Config, split: catalog.Split) -> None:
    """Refuse training problems whose gold answers the grader cannot judge."""
    fix = "Set reward.verifier=file.py:name to decide what is correct"
    if reads_correctness(active_parts(config.objective)):
        fix += f", since {config.objective.name} selects or weighs its samples by that."
    else:
        fix += ", or train on your own reward.functions alone with reward.correct=0."
    check_suitable(split.train, str(config.data.path), fix)


def check_test_answers(config: Config, evaluations: Sequence[Evaluation]) -> None:
    """Refuse a user's test problems whose gold answers the grader cannot judge."""
    fix = "Set eval.verifier=file.py:name to decide what is correct."
    for test in evaluations:
        is_from_file = config.data.name == "file" or test.benchmark != "validation"
        if is_from_file and test.benchmark not in catalog.BENCHMARKS and test.is_graded:
            check_suitable(test.problems, f"the test set {test.benchmark}", fix)
