"""Answer a benchmark's problems and grade the answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from ablate.engines.interface import Engine, Request, Sampling
from ablate.evaluation.spec import Evaluation
from ablate.grading import Attempt, Verdict, grade_all
from ablate.models.tokenizer import ChatTokenizer, Tokens
from ablate.plugins.rewards import UserFunction
from ablate.system.errors import AblateError
from ablate.system.progress import Advance, warn
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply

SAMPLES_PER_REQUEST = 8  # an engine never splits a request, so a large one would pass its memory budget


@dataclass(frozen=True)
class Asked:
    """One answer that is wanted."""

    problem: Problem
    prompt: Prompt
    tokens: Tokens
    sample: int


def blocks(evaluation: Evaluation, tokenizer: ChatTokenizer, size: int) -> list[list[Asked]]:
    """Prompts of like length together. The cut is always the same, since the shape of a batch changes its rounding."""
    encoded = zip(
        evaluation.problems, evaluation.prompts, map(tokenizer.encode_prompt, evaluation.prompts), strict=True
    )
    asked = [Asked(*each, sample) for each in encoded for sample in range(evaluation.samples)]
    asked.sort(key=lambda each: len(each.tokens))
    return [asked[start : start + size] for start in range(0, len(asked), size)]


def answer(
    block: Sequence[Asked],
    evaluation: Evaluation,
    engine: Engine,
    tokenizer: ChatTokenizer,
    seed: int,
    advance: Advance,
) -> list[dict[str, Any]]:
    """A row for each answer. Cells with the same seed draw the same random numbers, which sharpens comparisons."""
    shared = [
        list(each) for _, each in groupby(block, lambda each: (each.problem.id, each.sample // SAMPLES_PER_REQUEST))
    ]
    requests = [
        Request(group[0].tokens, tuple(derive_seed(seed, "eval", each.problem.id, each.sample) for each in group))
        for group in shared
    ]
    sampling = Sampling(evaluation.temperature, evaluation.max_new_tokens)
    groups = engine.generate(requests, sampling, on_finished=lambda count: advance(count, ""))
    replies = [
        Reply(asked.problem, asked.prompt, tokenizer.decode(completion.tokens), completion.tokens, completion.truncated)
        for asked, completion in zip(block, chain.from_iterable(groups), strict=True)
    ]
    if evaluation.verifier:
        verdicts = [{**vars(verdict), "grader_version": None} for verdict in _verified(evaluation.verifier, replies)]
    else:
        attempts = [Attempt(reply.problem.gold, reply.text, reply.truncated, reply.problem.kind) for reply in replies]
        verdicts = [verdict.fields() for verdict in grade_all(attempts)]
    return [
        {
            "id": reply.problem.id,
            **({"subset": reply.problem.subset} if reply.problem.subset else {}),
            "sample": asked.sample,
            "kind": reply.problem.kind,
            "question": reply.problem.question,
            "gold": reply.problem.gold,
            "response": reply.text,
            **verdict,
            "tokens": len(reply.tokens),
            "finish_reason": "length" if reply.truncated else "stop",
        }
        for asked, reply, verdict in zip(block, replies, verdicts, strict=True)
    ]


def _verified(verifier: UserFunction, replies: Sequence[Reply]) -> list[Verdict]:
    """An answer on which the verifier fails is an error of its own, and costs no other answer its verdict."""
    try:
        values = verifier(replies)
    except AblateError as error:
        warn(f"{error} Trying each answer alone.")
        values = [_alone(verifier, reply) for reply in replies]
    return [Verdict((value or 0) >= 1, None, "verifier", "error" if value is None else None) for value in values]


def _alone(verifier: UserFunction, reply: Reply) -> float | None:
    try:
        return verifier([reply])[0]
    except AblateError:
        return None
