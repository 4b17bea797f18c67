"""A step on episodes of eight turns, or on single turns that are just as long. A script stands in for the game."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from time import process_time
from typing import Any

from ablate.cell.plan import Plan
from ablate.cell.runtime import open_runtime
from ablate.engines.interface import Completion, Request
from ablate.engines.native import NativeEngine
from ablate.models.device import using_threads
from ablate.rollouts.environments import Generate, RewardReplies, SingleTurn, Task
from ablate.rollouts.episodes import Group, flattened, regrouped
from ablate.system.seeds import derive_seed
from benchmarks.speed.ours import prompt_tokens, warm_up
from benchmarks.speed.timing import Timing, clocked, now, start

FIRST_TURN, LATER_TURNS = 20, (8, 12, 16, 20, 24, 28, 32)  # in sampled tokens
INSERTED = tuple(range(100, 112))  # about what a chat template and a short observation put between two turns
INSERTED_IN_ALL = len(LATER_TURNS) * len(INSERTED)
LENGTH = FIRST_TURN + sum(LATER_TURNS) + INSERTED_IN_ALL


def later_turns(episode: int) -> tuple[int, ...]:
    """Return the lengths of an episode's later turns. Their order varies, so that every round waits for a long one."""
    shift = episode % len(LATER_TURNS)
    return LATER_TURNS[shift:] + LATER_TURNS[:shift]


def loss_mask(episode: int) -> tuple[bool, ...]:
    later = ((False,) * len(INSERTED) + (True,) * length for length in later_turns(episode))
    return (True,) * FIRST_TURN + tuple(chain.from_iterable(later))


@dataclass(frozen=True)
class ScriptedTurns:
    """An environment that calls the engine as the real ones do, once for each round of turns."""

    single_turn: SingleTurn
    keeps_cache: bool

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        groups = self.single_turn.run(tasks, partial(self._play, generate), reward)
        masked = (replace(episode, loss_mask=loss_mask(index)) for index, episode in enumerate(flattened(groups)))
        return regrouped(masked, like=groups)

    def _play(self, generate: Generate, requests: list[Request]) -> list[list[Completion]]:
        """Return all turns of each episode as one completion."""
        first = [replace(request, max_new_tokens=FIRST_TURN, keeps_cache=self.keeps_cache) for request in requests]
        groups = generate(first)
        starts = [(request.prompt, seed) for request in requests for seed in request.seeds]
        episodes = flattened(groups)
        for turn in range(len(LATER_TURNS)):
            following = [
                Request(
                    prompt=prompt + episodes[index].tokens + INSERTED,
                    seeds=(derive_seed(seed, "turn", turn),),
                    max_new_tokens=later_turns(index)[turn],
                    keeps_cache=self.keeps_cache,
                )
                for index, (prompt, seed) in enumerate(starts)
            ]
            episodes = list(map(_joined, episodes, flattened(generate(following))))
        generate([])
        return regrouped(episodes, like=groups)


def _joined(earlier: Completion, turn: Completion) -> Completion:
    return Completion(
        tokens=earlier.tokens + INSERTED + turn.tokens,
        logprobs=earlier.logprobs + (0.0,) * len(INSERTED) + turn.logprobs,
        truncated=turn.truncated,
    )


def step(plan: Plan, has_turns: bool, keeps_cache: bool = True) -> Timing:
    """Time the second step with the native engine. On a CPU that is the CPU time of one thread.

    The engine knows no end token, so that every episode has `LENGTH` tokens. All count, whether sampled or inserted.
    """
    config, timing = plan.config, Timing()
    with using_threads(1), open_runtime(plan) as runtime:
        warm_up(runtime)
        clock = process_time if runtime.model.device.type == "cpu" else now
        engine: Any = NativeEngine(runtime.model, (), config.engine.batch_tokens, config.fast_paths)
        engine.generate = clocked(engine.generate, timing, clock)
        training = replace(runtime, engine=engine).training()
        if has_turns:
            environment = ScriptedTurns(SingleTurn(runtime.tokenizer), keeps_cache)
            training = replace(training, stages=[replace(stage, environment=environment) for stage in training.stages])
        start()
        started = clock()
        report = training.take_step(2)
        timing.seconds = clock() - started
        timing.tokens = report.metrics["tokens"]
        if has_turns:
            timing.tokens += config.train.prompts_per_step * config.train.group_size * INSERTED_IN_ALL
        timing.prompt_tokens = prompt_tokens(runtime, training)
    return timing
