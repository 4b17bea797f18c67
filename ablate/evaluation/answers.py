"""Answer a benchmark's problems and grade the answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from ablate.engines.interface import Completion, Request, Sampling
from ablate.evaluation.spec import Evaluation
from ablate.evaluation.verdicts import verdict_fields, verifier_seed
from ablate.models.tokenizer import ChatTokenizer, Tokens
from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.tasks.stops import Stop, cut, stop_for

SAMPLES_PER_REQUEST = 8  # an engine never splits a request, so a large one would pass its memory budget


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


def requests_for(block: Sequence[Query], evaluation: Evaluation, seed: int) -> tuple[list[Request], Sampling]:
    """Return what an engine is asked. Cells with one seed draw the same random numbers, which sharpens comparisons."""
    shared = [
        list(each) for _, each in groupby(block, lambda each: (each.problem.id, each.sample // SAMPLES_PER_REQUEST))
    ]
    requests = [
        Request(
            group[0].tokens,
            tuple(derive_seed(seed, "eval", each.problem.id, each.sample) for each in group),
            group[0].stop,
        )
        for group in shared
    ]
    return requests, Sampling(evaluation.temperature, evaluation.max_new_tokens, evaluation.top_p)


def grade_block(
    block: Sequence[Query],
    groups: Sequence[Sequence[Completion]],
    evaluation: Evaluation,
    tokenizer: ChatTokenizer,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Return a graded row for each of the block's completions."""
    replies = [
        Reply(
            problem=query.problem,
            prompt=query.prompt,
            text=cut(tokenizer.decode(completion.tokens), query.stop),
            tokens=completion.tokens,
            truncated=completion.truncated,
            opening=tokenizer.opening(query.tokens),
            seed=verifier_seed(seed, query.problem, query.sample),
        )
        for query, completion in zip(block, chain.from_iterable(groups), strict=True)
    ]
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
            "tokens": len(reply.tokens),
            "finish_reason": "length" if reply.truncated else "stop",
        }
        for query, reply, verdict in zip(block, replies, verdict_fields(replies, evaluation.verifier), strict=True)
    ]
