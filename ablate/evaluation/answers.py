"""Answer a benchmark's problems and grade the answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ablate.evaluation.episodes import scaled_return
from ablate.evaluation.spec import Evaluation
from ablate.evaluation.verdicts import verdict_fields, verifier_seed
from ablate.models.tokenizer import ChatTokenizer, Tokens
from ablate.rollouts.environments import Task
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.tasks.stops import Stop, stop_for

SAMPLES_PER_REQUEST = 8  # a request's rows begin together, so a large one would pass the memory budget


@dataclass(frozen=True)
class Query:
    """One answer that is wanted."""

    problem: Problem
    prompt: Prompt
    tokens: Tokens
    sample: int
    stop: Stop | None = None


def blocks(evaluation: Evaluation, tokenizer: ChatTokenizer, size: int) -> list[list[Query]]:
    """Cut an evaluation into blocks of like prompt length, always alike, since a batch's shape decides rounding."""
    queries = []
    for problem, prompt in zip(evaluation.problems, evaluation.prompts, strict=True):
        tokens, stop = tokenizer.encode_prompt(prompt), stop_for(prompt, evaluation.stop)
        queries += [Query(problem, prompt, tokens, sample, stop) for sample in range(evaluation.samples)]
    queries.sort(key=lambda each: len(each.tokens))
    return [queries[start : start + size] for start in range(0, len(queries), size)]


def tasks_for(block: Sequence[Query], seed: int) -> list[Task]:
    """Return what the environment is asked. Cells with one seed draw the same numbers, which sharpens comparisons."""
    tasks = []
    for _, run in groupby(block, lambda query: (query.problem.id, query.sample // SAMPLES_PER_REQUEST)):
        queries = list(run)
        problem, samples = queries[0].problem, [query.sample for query in queries]
        task = Task(
            problem=problem,
            prompt=queries[0].prompt,
            sampling_seeds=tuple(derive_seed(seed, "eval", problem.id, sample) for sample in samples),
            judging_seeds=tuple(verifier_seed(seed, problem, sample) for sample in samples),
            stop=queries[0].stop,
        )
        tasks.append(task)
    return tasks


def grade_block(block: Sequence[Query], replies: Sequence[Reply], evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return a graded row for each of the block's replies."""
    return [
        {
            "id": reply.problem.id,
            **({"subset": reply.problem.subset} if reply.problem.subset else {}),
            "sample": query.sample,
            "kind": reply.problem.kind,
            "question": reply.problem.question,
            **({"context": context} if (context := evaluation.contexts.get(reply.problem.id)) else {}),
            "gold": reply.problem.gold,
            **({"other_golds": list(reply.problem.other_golds)} if reply.problem.other_golds else {}),
            **({"item": reply.problem.item} if reply.problem.item else {}),
            "response": reply.whole,
            **verdict,
            "tokens": len(reply.tokens) - reply.inserted,
            "finish_reason": "length" if reply.truncated else "stop",
            **_episode_fields(reply, evaluation),
        }
        for query, reply, verdict in zip(block, replies, verdict_fields(replies, evaluation.verifier), strict=True)
    ]


def _episode_fields(reply: Reply, evaluation: Evaluation) -> dict[str, Any]:
    if not reply.conversation:
        return {}
    score = {"score": scaled_return(reply.conversation, evaluation.return_range)} if evaluation.return_range else {}
    return reply.conversation.fields() | score
