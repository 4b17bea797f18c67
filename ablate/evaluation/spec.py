"""One evaluation that is asked for, and the hash that tells it from any other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from ablate.config.schema import Config, EvalConfig
from ablate.environments.loading import EnvironmentCode
from ablate.evaluation.selection import Selected
from ablate.models.default_stop import stop_in_effect
from ablate.plugins.code import UserCode
from ablate.plugins.rewards import UserFunction
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.seeds import permutation
from ablate.tasks.examples import EXAMPLES
from ablate.tasks.problems import Problem, draw
from ablate.tasks.prompts import Prompt, hints_used, prompt_for, style
from ablate.tasks.seeded import SEEDED
from ablate.tasks.stops import StopSetting

BLOCK_SIZE = 256  # answers, on a CPU


@dataclass(frozen=True)
class Evaluation:
    """A benchmark's problems, with how they are prompted, sampled and judged."""

    benchmark: str
    problems: tuple[Problem, ...]
    prompts: tuple[Prompt, ...]
    total: int  # problems in the whole benchmark
    temperature: float
    max_new_tokens: int
    samples: int  # answers to each problem
    shots: dict[str, int]  # by kind of problem
    hints: dict[str, str]
    verifier: UserFunction | None
    generator: UserCode | None = None
    names_form: bool = False  # whether the hash says if the verifier gets messages. It leaves out the default
    top_p: float = 1.0
    stop: StopSetting = None
    is_stop_chosen: bool = False  # by `eval.stop`
    overlap: int = 0  # problems that are also trained or tuned on, as `eval.overlap=allow` permits
    dropped: int = 0  # such problems that `eval.overlap=drop` has left out
    environment: EnvironmentCode | None = None  # None is a single turn
    return_range: tuple[float, ...] | None = None  # if its score is the mean return

    @property
    def is_graded(self) -> bool:
        """Whether the built-in grader judges its answers."""
        return not (self.verifier or (self.environment and self.environment.gives_rewards))

    @property
    def answers(self) -> int:
        return len(self.problems) * self.samples

    @cached_property
    def longest_prompt(self) -> Prompt:
        return max(self.prompts, key=lambda prompt: len(prompt.user))

    @cached_property
    def content(self) -> str:
        """A hash of the problems, however they are prompted."""
        reads_columns = self.verifier or (self.environment and self.environment.factory)
        columns = [dict(problem.columns) for problem in self.problems] if reads_columns else None
        return json_sha256([[(p.id, p.question, p.gold, p.kind, *p.other_golds) for p in self.problems], columns])

    @cached_property
    def contexts(self) -> dict[str, str]:
        """By id, a hash of the earlier turns of each problem whose question also ends a different chat.

        The task that an environment reads from a row's columns counts as such a turn.
        Seeds are independent draws also where their games open with the same text, so each is a context of its own.
        """
        if self.problems[0].kind == SEEDED:
            return {problem.id: problem.question for problem in self.problems}
        by_question: dict[str, dict[str, str]] = defaultdict(dict)
        for problem in self.problems:
            task = self.environment.task_of(problem) if self.environment else ()
            turns = [*map(astuple, problem.chat[:-1]), *task]
            by_question[problem.question][problem.id] = json_sha256(turns)[:16] if turns else ""
        return {id: each for own in by_question.values() if len(set(own.values())) > 1 for id, each in own.items()}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What the evaluation's hash covers. The grader is left out, since stored answers can be graded again."""
        asked = [(prompt.system, prompt.user, [astuple(turn) for turn in prompt.earlier]) for prompt in self.prompts]
        return {
            "data": self.content,
            "prompts": json_sha256(asked),
            **({"rendered": True} if any(prompt.is_rendered for prompt in self.prompts) else {}),
            "temperature": self.temperature,
            "max_new_tokens": self.max_new_tokens,
            "samples": self.samples,
            **({"top_p": self.top_p} if self.top_p < 1 and self.temperature else {}),
            **({"stop": self.stop} if self.stop is not None else {}),
            "verifier": self.verifier and self.verifier.fingerprint,
            **({"conversational": self.verifier.conversational} if self.verifier and self.names_form else {}),
            **self._episode_settings,
        }

    @property
    def _episode_settings(self) -> dict[str, Any]:
        if not self.environment:
            return {}
        settings = {"env": self.environment.fingerprint, "max_turns": self.environment.config.max_turns}
        return settings | ({"return_range": list(self.return_range)} if self.return_range else {})

    @cached_property
    def key(self) -> str:
        return f"{self.benchmark}-{json_sha256(self.settings)[:8]}"

    def description(self) -> dict[str, Any]:
        """Return its entry in result.json, without the scores."""
        return {
            "key": self.key,
            "benchmark": self.benchmark,
            "partial": len(self.problems) < self.total,
            "total": self.total,
            "shots": self.shots,
            "overlap": self.overlap,
            **({"dropped": self.dropped} if self.dropped else {}),
            **({"default_stop": True} if self.stop and not self.is_stop_chosen else {}),
            **self.settings,
        }


def evaluation(selected: Selected, config: Config) -> Evaluation:
    """Draw a benchmark's problems and build their prompts."""
    asked, benchmark = config.eval, selected.benchmark
    everything, environment = benchmark.problems(), selected.environment
    _check_judge(selected, everything[0], asked)
    problems = tuple(draw(everything, asked.limit, "eval"))
    one_of_each_style = {style(problem): problem for problem in problems}
    examples = {name: _examples(selected, problem, everything, asked) for name, problem in one_of_each_style.items()}
    verifier = selected.verifier and selected.verifier.for_problems(everything, has_turns=bool(environment))
    own_temperature = benchmark.temperature or (1.0 if asked.samples > 1 else 0.0)
    prompts = tuple(prompt_for(problem, config.prompt, examples[style(problem)]) for problem in problems)
    return Evaluation(
        benchmark=selected.name,
        problems=problems,
        prompts=prompts,
        total=len(everything),
        temperature=own_temperature if asked.temperature is None else asked.temperature,
        max_new_tokens=asked.max_new_tokens,
        samples=asked.samples,
        shots=dict(sorted((problem.kind, len(examples[name])) for name, problem in one_of_each_style.items())),
        hints=hints_used(one_of_each_style.values(), config.prompt),
        verifier=verifier,
        generator=selected.generator,
        top_p=asked.top_p,
        stop=stop_in_effect(asked.stop, prompts, config),
        is_stop_chosen=asked.stop is not None,
        names_form=bool(verifier and verifier.conversational) or config.reward.conversational is not None,
        environment=environment,
        return_range=tuple(asked.return_range) if asked.return_range and environment else None,
    )


def _check_judge(selected: Selected, first: Problem, config: EvalConfig) -> None:
    """Refuse an evaluation whose episodes nothing could score."""
    environment = selected.environment
    if first.later_messages and not selected.verifier:
        raise AblateError(f"The chats of data.turns=all have no gold answers for {selected.name}. Set eval.verifier.")
    if not environment or environment.gives_rewards:
        return
    if config.return_range:
        raise AblateError(f"eval.return_range needs rewards, which no environment gives on {selected.name}. Drop it.")
    if first.kind == SEEDED and not selected.verifier:
        raise AblateError(
            f"Nothing judges the episodes of {selected.name}. Give the class a get_reward, or set reward.verifier to "
            "a function that reads `environments`."
        )


def _examples(selected: Selected, like: Problem, tested: Sequence[Problem], config: EvalConfig) -> list[Problem]:
    """Return the few-shot examples for all problems of one style. None of them is in the benchmark."""
    own_key = like.kind == "choice" and config.choice_shots is not None
    key, count = ("eval.choice_shots", config.choice_shots) if own_key else ("eval.shots", config.shots)
    if not count:
        return []
    if selected.environment:
        raise AblateError(f"{key}={count}, but there are no worked examples for episodes with several turns. Drop it.")
    pool = EXAMPLES[style(like)]
    if selected.benchmark.examples:
        source = selected.benchmark.examples()
        pool = [source[index] for index in permutation(len(source), "shots")]
    questions = {problem.question for problem in tested}
    pool = [example for example in pool if example.question not in questions]
    if count > len(pool):
        raise AblateError(f"{key}={count}, but there are {len(pool)} worked examples for {selected.name}. Lower it.")
    return pool[:count]
