"""What the model is asked, and what it replies."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ablate.config.schema import Config, PromptConfig
from ablate.system.errors import AblateError
from ablate.tasks import labels, rendered
from ablate.tasks.conversations import Conversation
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Message, Problem

_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_JAPANESE_OR_KOREAN = re.compile(r"[\u3040-\u30ff\uac00-\ud7af]")


@dataclass(frozen=True)
class Prompt:
    """The messages that the model is given, before the chat template is applied."""

    system: str | None
    user: str
    earlier: tuple[Message, ...] = ()  # few-shot examples and a chat's earlier turns, which precede `user`
    is_raw_text: bool = False  # `user` is the whole prompt, although it may hold no chat template

    @property
    def is_rendered(self) -> bool:
        """Whether `user` is the whole prompt, as when it holds a chat template, so that it is sent as it is."""
        return self.is_raw_text or (not self.system and not self.earlier and rendered.is_rendered(self.user))

    @property
    def ends_in_cue(self) -> bool:
        """Whether, in plain text, the answer goes on in the prompt's last line, as after "A:"."""
        return not self.earlier and labels.ends_in_cue(f"{self.system or ''}\n{self.user}")

    def messages(self) -> list[dict[str, str]]:
        system = [Message("system", self.system)] if self.system else []
        return [dict(vars(message)) for message in (*system, *self.earlier, Message("user", self.user))]


@dataclass(frozen=True)
class Reply:
    """A completion, with the problem and the prompt that it answers. Of several turns, `text` is the last."""

    problem: Problem
    prompt: Prompt
    text: str
    tokens: tuple[int, ...] = ()
    truncated: bool = False
    opening: str = ""  # the start of a think block, if the prompt ends in one
    seed: int = 0  # for a user's function that draws random numbers
    conversation: Conversation | None = None  # in an environment with several turns
    environment: Any = field(default=None, compare=False)  # the user's instance that it was played in
    inserted: int = 0  # how many of the tokens the policy did not sample

    @property
    def prompt_text(self) -> str:
        """The prompt as a reward gets it, unless that takes messages."""
        return self.prompt.user if self.prompt.is_raw_text else self.problem.question

    @property
    def whole(self) -> str:
        """The reply as it is graded, which includes the part that the chat template wrote."""
        return self.opening + self.text


def prompt_for(problem: Problem, config: PromptConfig, examples: Sequence[Problem] = ()) -> Prompt:
    """Build a problem's prompt, with few-shot `examples`. A chat's own system message overrides the config's."""
    if config.verbatim and problem.given_prompt:
        return _verbatim_prompt(problem, config, examples)
    if rendered.is_rendered(problem.question):
        return _rendered_prompt(problem, config, examples)
    system, turns = config.system, problem.chat[:-1]
    if turns and turns[0].role == "system":
        system, turns = turns[0].content, turns[1:]
    shown = []
    if config.example:
        question, reply = config.example
        shown += [Message("user", config.template.replace("{question}", question)), Message("assistant", reply)]
    for example in examples:
        solution = FORMATS[config.format].write(example.reasoning, example.gold)
        shown += [Message("user", _user_message(example, config)), Message("assistant", solution)]
    return Prompt(system or None, _user_message(problem, config), (*shown, *turns))


def _verbatim_prompt(problem: Problem, config: PromptConfig, examples: Sequence[Problem]) -> Prompt:
    """Return a file's own prompt, and refuse the settings that would add to it."""
    if config.system or config.template != "{question}" or config.example or examples:
        raise AblateError(
            "prompt.verbatim=true sends a file's prompts as they stand, so no system message, template or example can "
            "be added to them. Choose prompt=verbatim without shots, or set prompt.verbatim=false."
        )
    given = problem.given_prompt
    if isinstance(given, str):
        return Prompt(None, given, is_raw_text=True)
    has_system = given[0].role == "system" and bool(given[0].content)
    return Prompt(given[0].content if has_system else None, given[-1].content, given[has_system:-1])


def prompt_with_solution(problem: Problem, config: Config) -> Prompt:
    """Return a problem's prompt with the data set's solution in its last message, as `teacher.template` puts it."""
    prompt = prompt_for(problem, config.prompt)
    solution = FORMATS[config.prompt.format].write(problem.reasoning, problem.gold)
    if prompt.is_rendered:
        raise AblateError(
            f"The prompt of problem {problem.id} already holds a chat template, so the teacher's solution cannot be "
            "added to it. Store the question without its template."
        )
    parts = [part.replace("{solution}", solution) for part in config.teacher.template.split("{question}")]
    return replace(prompt, user=prompt.user.join(parts))


def _rendered_prompt(problem: Problem, config: PromptConfig, examples: Sequence[Problem]) -> Prompt:
    """Return a prompt that holds its chat template as it is, and refuse the settings that would add to it."""
    additions = {
        "prompt.system": (config.system and not rendered.holds_system_message(problem.question), "null"),
        "prompt.template": (config.template != "{question}", "'{question}'"),
        "prompt.example": (config.example, "null"),
        "prompt.chat_template_kwargs": (config.chat_template_kwargs, "{}"),
        "eval.choice_shots" if problem.kind == "choice" else "eval.shots": (examples, "0"),
    }
    for key, (is_set, neutral) in additions.items():
        if is_set:
            raise AblateError(
                f"The prompt of problem {problem.id} already holds a chat template, so {key} cannot be added to it. "
                f"Set {key} to {neutral}, or store the question without its template."
            )
    return Prompt(None, problem.question)


def style(problem: Problem) -> str:
    """Return math, choice, chinese or chinese_choice, which selects the hint and the few-shot examples."""
    question = problem.question
    chinese = not question.isascii() and _CHINESE.search(question) and not _JAPANESE_OR_KOREAN.search(question)
    if problem.kind == "choice":
        return "chinese_choice" if chinese else "choice"
    return "chinese" if chinese else "math"


def hints_used(problems: Iterable[Problem], config: PromptConfig) -> dict[str, str]:
    """Return the hints that follow at least one of these problems, by style."""
    hints = vars(config.hints)
    return {name: hints[name] for name in sorted(set(map(style, problems))) if hints.get(name)}


def _user_message(problem: Problem, config: PromptConfig) -> str:
    hint = vars(config.hints).get(style(problem))
    question = f"{problem.question}\n\n{hint}" if hint else problem.question
    return config.template.replace("{question}", question)  # not str.format: templates hold LaTeX, and so braces
