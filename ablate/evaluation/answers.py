"""Answer a benchmark's problems and grade the answers."""

from collections.abc import Sequence
from typing import Any

from ablate.engines.interface import Engine, Request, Sampling
from ablate.errors import AblateError
from ablate.evaluation.spec import Evaluation
from ablate.models.codec import Codec
from ablate.progress import track, warn
from ablate.seeds import derive_seed
from ablate.tasks.grading import Attempt, Verdict, grade_all
from ablate.tasks.prompts import Reply
from ablate.tasks.user_functions import UserFunction

SAMPLES_PER_REQUEST = 8  # an engine never splits a request, so a large one would pass its memory budget


def answer(evaluation: Evaluation, engine: Engine, codec: Codec, seed: int, label: str) -> list[dict[str, Any]]:
    """A row for each answer. Cells with the same seed draw the same random numbers, which sharpens comparisons."""
    asked, requests = [], []
    for problem, prompt in zip(evaluation.problems, evaluation.prompts, strict=True):
        tokens = codec.encode_prompt(prompt)
        seeds = tuple(derive_seed(seed, "eval", problem.id, sample) for sample in range(evaluation.samples))
        for start in range(0, len(seeds), SAMPLES_PER_REQUEST):
            asked.append((problem, prompt))
            requests.append(Request(tokens, seeds[start : start + SAMPLES_PER_REQUEST]))
    sampling = Sampling(evaluation.temperature, evaluation.max_new_tokens)
    with track(label, len(requests)) as advance:
        groups = engine.generate(requests, sampling, on_finished=lambda count: advance(count, ""))
    replies = [
        Reply(problem, prompt, codec.decode(completion.tokens), completion.tokens, completion.truncated)
        for (problem, prompt), group in zip(asked, groups, strict=True)
        for completion in group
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
            "sample": index % evaluation.samples,
            "kind": reply.problem.kind,
            "question": reply.problem.question,
            "gold": reply.problem.gold,
            "response": reply.text,
            **verdict,
            "tokens": len(reply.tokens),
            "finish_reason": "length" if reply.truncated else "stop",
        }
        for index, (reply, verdict) in enumerate(zip(replies, verdicts, strict=True))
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
