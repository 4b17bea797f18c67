"""ablate's side: the parts that a cell uses, put together as a cell does."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import psutil

from ablate.cell.plan import Plan
from ablate.cell.runtime import Runtime, open_runtime
from ablate.evaluation.answers import blocks, grade_block
from ablate.tasks.prompts import prompt_for
from ablate.training.step import Training
from benchmarks.speed.timing import Timing, clocked, now, start
from benchmarks.speed.tricks import TRICKS


def step(plan: Plan) -> Timing:
    """The second step is timed, grading included."""
    timing = Timing()
    with open_runtime(plan) as runtime:
        warm_up(runtime)
        engine: Any = runtime.engine
        engine.generate = clocked(engine.generate, timing)
        training, started = runtime.training(), start()
        report = training.take_step(2)
        timing.seconds, timing.tokens = now() - started, report.metrics["tokens"]
        timing.prompt_tokens = prompt_tokens(runtime, training)
    return timing


def warm_up(runtime: Runtime) -> None:
    """Take a first step, of one prompt and two new tokens, so that Adam's moments exist."""
    plan, config = runtime.plan, runtime.plan.config
    brief = replace(config, train=replace(config.train, max_new_tokens=2, prompts_per_step=1))
    replace(runtime, plan=replace(plan, config=brief)).training().take_step(1)


def prompt_tokens(runtime: Runtime, training: Training) -> int:
    """Return the tokens of the second step's prompts."""
    problems = training.stage_at(2).schedule.problems_at(2)
    prompts = [prompt_for(problem, runtime.plan.config.prompt) for problem in problems]
    return sum(len(runtime.tokenizer.encode_prompt(prompt)) for prompt in prompts)


def without(plan: Plan, trick: str) -> Timing:
    with TRICKS[trick]():
        return step(plan) if plan.trains else answers(plan)


def answers(plan: Plan) -> Timing:
    """Grading included."""
    (evaluation,), timing = plan.evaluations, Timing()
    with open_runtime(plan) as runtime:
        started = start()
        for block in blocks(evaluation, runtime.tokenizer, runtime.block_size):
            rows = grade_block(block, runtime.answer(block, evaluation), evaluation)
            timing.tokens += sum(row["tokens"] for row in rows)
            timing.prompt_tokens += sum(len(asked.tokens) for asked in block)
        timing.seconds = timing.generation = now() - started
    return timing


def memory_by_step(plan: Plan) -> SimpleNamespace:
    """The resident set in GB, every 50 steps of a long run."""
    with open_runtime(plan) as runtime:
        training, sizes = runtime.training(), []
        for number in range(1, plan.steps + 1):
            training.take_step(number)
            if number % 50 == 0:
                sizes.append(round(psutil.Process().memory_info().rss / 1e9, 3))
    return SimpleNamespace(resident=sizes)
