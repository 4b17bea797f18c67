"""Recognise one question in several problems. A paraphrase is not recognised."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ablate.tasks.problems import Problem
from ablate.tasks.readers.option_texts import comparable

_SPACES = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")  # but not those between two numbers
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s|(?<=[。？！：])|\n|<\|\w+\|>")
_OPTION = re.compile(r"^([A-K])\. (.*)$", re.MULTILINE)
FEWEST_USES = 4  # of a sentence without a number, by which it counts as an instruction


@dataclass(frozen=True)
class _Parts:
    """A problem, taken apart so that it can be recognised in another form."""

    sentences: tuple[str, ...]  # without its options
    options: str  # in a fixed order
    gold: Hashable  # the value, or the right option's. It is "" if there is none

    @classmethod
    @lru_cache(maxsize=100_000)  # a sweep compares the same training problems with each benchmark
    def of(cls, problem: Problem) -> "_Parts":
        text = f"{_system_message(problem)}\n{_asked(problem)}"
        options = dict(_OPTION.findall(text)) if problem.kind == "choice" else {}
        stem = _OPTION.sub("", text) if options else text
        return cls(
            sentences=tuple(filter(None, map(_normalised, _SENTENCE_END.split(stem)))),
            options="".join(sorted(map(_normalised, options.values()))),
            gold=comparable(options.get(problem.gold, problem.gold)),
        )

    def texts(self, instructions: set[str]) -> set[str]:
        """Return the whole problem, and what is left of it without its options and these instructions."""
        core = "".join(sentence for sentence in self.sentences if sentence not in instructions)
        return {"".join(self.sentences) + self.options, core} - {""}


def question_keys(problems: Sequence[Problem]) -> list[str]:
    """Return a key for each problem, which problems share if they differ only in case, spaces and closing punctuation.

    System messages are ignored, unless they vary more than the rest does and so must hold the questions.
    """
    questions = [_normalised(_asked(problem)) for problem in problems]
    systems = [_system_message(problem) for problem in problems]
    if len(set(systems) - {""}) > len(set(questions)):
        return [_normalised(system) + question for system, question in zip(systems, questions, strict=True)]
    return questions


def found_among(problems: Sequence[Problem], others: Sequence[Problem]) -> list[bool]:
    """Return, for each problem, whether `others` ask its question too, perhaps under other instructions.

    Two instructions can make two tasks of one text. The golds tell those apart, where both sides have one.
    """
    keys = question_keys([*problems, *others])
    other_keys = set(keys[len(problems) :])
    own_parts, other_parts = list(map(_Parts.of, problems)), list(map(_Parts.of, others))
    instructions = _instructions(own_parts) | _instructions(other_parts)
    other_golds: dict[str, set[Hashable]] = defaultdict(set)
    for parts in other_parts:
        for text in parts.texts(instructions):
            other_golds[text].add(parts.gold)
    found = []
    for key, parts in zip(keys, own_parts, strict=False):
        golds = {gold for text in parts.texts(instructions) for gold in other_golds.get(text, ())}
        found.append(key in other_keys or any(gold == parts.gold or "" in (gold, parts.gold) for gold in golds))
    return found


def repeat_groups(problems: Sequence[Problem]) -> list[int]:
    """Return a number for each problem, which those share that ask one question, perhaps under other instructions."""
    all_parts = list(map(_Parts.of, problems))
    instructions = _instructions(all_parts)
    linked = list(range(len(problems)))  # each problem points to an earlier one of its group, or to itself

    def first_of_group(index: int) -> int:
        while linked[index] != index:
            index = linked[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, (key, parts) in enumerate(zip(question_keys(problems), all_parts, strict=True)):
        for mark in (key, *((text, parts.gold) for text in parts.texts(instructions))):
            earlier, later = sorted(map(first_of_group, (first_with.setdefault(mark, index), index)))
            linked[later] = earlier
    return list(map(first_of_group, range(len(problems))))


def _instructions(problems: Sequence[_Parts]) -> set[str]:
    """Return the sentences that are no part of a question, such as "Think step by step."

    Those are the ones that most problems share, or that several share and that hold no number.
    """
    distinct = {(parts.sentences, parts.options): parts.sentences for parts in problems}.values()
    uses = Counter(sentence for sentences in distinct for sentence in set(sentences))
    return {
        sentence
        for sentence, count in uses.items()
        if count > max(1, len(distinct) / 2) or (count >= FEWEST_USES and not re.search(r"\d", sentence))
    }


def _asked(problem: Problem) -> str:
    if not problem.chat:
        return problem.question
    earlier = [message.content for message in problem.chat[:-1] if message.role != "system"]
    return "\n".join([*earlier, problem.question])


def _system_message(problem: Problem) -> str:
    if not problem.chat:
        return ""
    return "\n".join(message.content for message in problem.chat if message.role == "system")


@lru_cache(maxsize=100_000)  # for `question_keys`, which gets the same training problems with each benchmark
def _normalised(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _SPACES.sub("", text).rstrip(".?。")
