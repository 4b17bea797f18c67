"""Answer a benchmark's problems and grade the answers."""

from typing import Any

from ablate.engines.interface import Engine, Request, Sampling
from ablate.evaluation.spec import Evaluation
from ablate.models.codec import Codec
from ablate.progress import track
from ablate.seeds import derive_seed
from ablate.tasks.grading import grade


def answer(evaluation: Evaluation, engine: Engine, codec: Codec, seed: int) -> list[dict[str, Any]]:
    """A row for each problem. Cells with the same seed draw the same random numbers, which sharpens comparisons."""
    requests = [
        Request(codec.encode_prompt(prompt), seeds=(derive_seed(seed, "eval", problem.id, 0),))
        for problem, prompt in zip(evaluation.problems, evaluation.prompts, strict=True)
    ]
    sampling = Sampling(evaluation.temperature, evaluation.max_new_tokens)
    with track(f"eval {evaluation.benchmark}", len(requests)) as advance:
        groups = engine.generate(requests, sampling, on_finished=lambda count: advance(count, ""))
    rows = []
    for problem, (completion,) in zip(evaluation.problems, groups, strict=True):
        response = codec.decode(completion.tokens)
        verdict = grade(problem.gold, response, completion.truncated)
        rows.append(
            {
                "id": problem.id,
                "question": problem.question,
                "gold": problem.gold,
                "response": response,
                "correct": verdict.correct,
                "extracted": verdict.extracted,
                "rule": verdict.rule,
                "tokens": len(completion.tokens),
                "finish_reason": "length" if completion.truncated else "stop",
            }
        )
    return rows
