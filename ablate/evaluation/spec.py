"""One evaluation that is asked for, and the hash that tells it from any other."""

from dataclasses import dataclass
from functools import cached_property

from ablate.config.schema import EvalConfig, PromptConfig
from ablate.files import json_sha256
from ablate.tasks import catalog
from ablate.tasks.grading import GRADER_VERSION
from ablate.tasks.problems import Problem, draw
from ablate.tasks.prompts import Prompt, prompt_for


@dataclass(frozen=True)
class Evaluation:
    benchmark: str
    problems: tuple[Problem, ...]
    prompts: tuple[Prompt, ...]
    total: int  # problems in the whole benchmark
    temperature: float
    max_new_tokens: int

    @cached_property
    def settings(self) -> dict[str, str | float]:
        """All that its hash covers. The prompt and the limit enter through `data`: what is asked, and expected."""
        asked = zip(self.problems, self.prompts, strict=True)
        return {
            "data": json_sha256([(problem.id, prompt.system, prompt.user, problem.gold) for problem, prompt in asked]),
            "temperature": self.temperature,
            "max_new_tokens": self.max_new_tokens,
            "grader_version": GRADER_VERSION,
        }

    @cached_property
    def key(self) -> str:
        return f"{self.benchmark}-{json_sha256(self.settings)[:8]}"

    def description(self) -> dict[str, str | float]:
        partial = len(self.problems) < self.total
        return {"benchmark": self.benchmark, "partial": partial, "total": self.total, **self.settings}


def evaluations(config: EvalConfig, prompt: PromptConfig) -> tuple[Evaluation, ...]:
    return tuple(_evaluation(name, config, prompt) for name in dict.fromkeys(config.benchmarks))


def _evaluation(name: str, config: EvalConfig, prompt: PromptConfig) -> Evaluation:
    benchmark = catalog.benchmark(name)
    everything = benchmark.problems()
    problems = tuple(draw(everything, config.limit, "eval"))
    prompts = tuple(prompt_for(problem, prompt) for problem in problems)
    temperature = benchmark.temperature if config.temperature is None else config.temperature
    return Evaluation(name, problems, prompts, len(everything), temperature, config.max_new_tokens)
