"""Episodes with made-up observations, played straight on an engine."""

import random
from dataclasses import replace

from ablate.engines.interface import Request


def continued(requests, groups):
    """Return a request for each completion, which goes on after two inserted tokens."""
    return [
        Request((*request.prompt, *completion.tokens, 3, 4), (seed + 1000,), keeps_cache=True)
        for request, group in zip(requests, groups, strict=True)
        for seed, completion in zip(request.seeds, group, strict=True)
    ]


def play(engine, requests, sampling, seed=0, forgets=0.15):
    """Play up to four rounds, and return each turn's request and completion.

    Episodes end at random, and differ in their limits and in how much is inserted. With the chance `forgets` each,
    a turn keeps no cache, and a prompt is rewritten so that it continues nothing.
    """
    rng, turns = random.Random(seed), []
    for _ in range(4):
        groups = engine.generate(requests, sampling)
        latest = [
            (request, completion) for request, group in zip(requests, groups, strict=True) for completion in group
        ]
        turns += latest
        requests = []
        for request, completion in latest:
            inserted = rng.choices(range(1, 250), k=rng.choice([0, 1, 3, 20]))
            following = Request(
                prompt=(*request.prompt, *completion.tokens, *inserted),
                seeds=(rng.randrange(2**32),),
                max_new_tokens=rng.choice([None, 1, 5]),
                keeps_cache=rng.random() >= forgets,
            )
            if rng.random() < forgets:
                following = replace(following, prompt=(*request.prompt[:-1], 255, *completion.tokens))
            if rng.random() < 0.85:
                requests.append(following)
    engine.generate([], sampling)
    return turns
