"""What the model is asked."""

from dataclasses import dataclass

from ablate.config.schema import PromptConfig
from ablate.tasks.problems import Problem


@dataclass(frozen=True)
class Prompt:
    system: str | None
    user: str


def prompt_for(problem: Problem, config: PromptConfig) -> Prompt:
    # Not str.format: templates hold LaTeX, and so braces.
    return Prompt(config.system or None, config.template.replace("{question}", problem.question))
