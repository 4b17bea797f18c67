"""Recognise one question in several problems. A paraphrase is not recognised."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

from ablate.tasks.problems import Problem

_SPACES = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")  # but not those between two numbers
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s|(?<=[。？！：])|\n|<\|\w+\|>")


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
    """Return, for each problem, whether `others` ask its question too, perhaps inside other standing instructions."""
    keys = question_keys([*problems, *others])
    other_keys = set(keys[len(problems) :])
    other_cores = {core for cores in _cores(others) for core in cores}
    return [
        key in other_keys or not other_cores.isdisjoint(cores)
        for key, cores in zip(keys, _cores(problems), strict=False)
    ]


def _cores(problems: Sequence[Problem]) -> list[list[Hashable]]:
    """Return each problem's gold with its question, both with and without the sentences that most of the set share.

    Such sentences are a template, such as "Think step by step." Two templates can make two tasks of one text, which
    the gold tells apart.
    """
    texts = [f"{_system_message(problem)}\n{_asked(problem)}" for problem in problems]
    sentences = {text: [_normalised(sentence) for sentence in _SENTENCE_END.split(text)] for text in set(texts)}
    counts = Counter(sentence for own in sentences.values() for sentence in set(own))
    template = {sentence for sentence, count in counts.items() if count > max(1, len(sentences) / 2)}
    cores: list[list[Hashable]] = []
    for problem, text in zip(problems, texts, strict=True):
        gold = _normalised(problem.gold).replace(",", "")
        whole = "".join(sentences[text])
        rest = "".join(sentence for sentence in sentences[text] if sentence not in template)
        cores.append([(gold, whole), (gold, rest or whole)])
    return cores


def _asked(problem: Problem) -> str:
    if not problem.chat:
        return problem.question
    earlier = [message.content for message in problem.chat[:-1] if message.role != "system"]
    return "\n".join([*earlier, problem.question])


def _system_message(problem: Problem) -> str:
    return "\n".join(message.content for message in problem.chat if message.role == "system")


@lru_cache(maxsize=100_000)  # a sweep compares the same training problems with each benchmark
def _normalised(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _SPACES.sub("", text).rstrip(".?。")
