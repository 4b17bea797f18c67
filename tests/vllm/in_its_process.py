"""Calls to vLLM's server from within its own process, where its prefix cache can be seen."""

import os
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from ablate.engines.vllm.engine import GenerateCall, environment_for
from ablate.models.device import choose_device
from tests.engines.turns import play


def play_turns(config, requests, sampling):
    """Return the turns, the tokens that each found in the prefix cache, and the order of waking, rounds and sleep.

    A CPU build cannot sleep, so the calls for that are only noted.
    """
    os.environ.update(environment_for(choose_device("auto")))
    from ablate.engines.vllm.server import Server

    server, cached, events = Server(config), [], []
    generate = server.llm.generate

    def noting(*arguments, **keywords):
        outputs = generate(*arguments, **keywords)
        events.append("round")
        cached.extend(output.num_cached_tokens for output in outputs)
        return outputs

    engine = SimpleNamespace(
        generate=lambda requests, sampling: server.generate(GenerateCall(requests, sampling, None))
    )
    server._config = replace(config, sleeps=True)
    notes = {"sleep": lambda level: events.append("sleep"), "wake_up": lambda: events.append("wake")}
    with patch.multiple(server.llm, generate=noting, **notes):
        engine.generate([], sampling)
        turns = play(engine, requests, sampling, forgets=0)
        engine.generate([], sampling)
    return turns, cached, events
