"""ablate's side: the parts that a cell uses, put together as a cell does."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import psutil

from ablate.cell.plan import Plan
from ablate.cell.runtime import open_runtime
from ablate.evaluation.answers import blocks, grade_block, requests_for
from ablate.tasks.prompts import prompt_for
from ablate.training.loop import train
from ablate.training.schedule import Schedule
from benchmarks.speed.timing import Timing, clocked, now, start
from benchmarks.speed.tricks import TRICKS


def step(plan: Plan) -> Timing:
    """The second step is timed, grading included. The first has one prompt and two new tokens."""
    config, timing = plan.config, Timing()
    schedule = Schedule(plan.problems, config.train, 2, config.seed)
    with open_runtime(plan) as runtime:
        source: Any = runtime.source()
        trainer: Any = runtime.trainer
        brief = replace(config.train, max_new_tokens=2, prompts_per_step=1)
        list(
            train(
                trainer, replace(source, config=replace(config, train=brief)), replace(schedule, config=brief, steps=1)
            )
        )
        source.engine.generate = clocked(source.engine.generate, timing)
        started = start()
        (report,) = train(trainer, source, schedule, first=2)
        timing.seconds, timing.tokens = now() - started, report.metrics["tokens"]
        prompts = [prompt_for(problem, config.prompt) for problem in schedule.problems_at(2)]
        timing.prompt_tokens = sum(len(source.tokenizer.encode_prompt(prompt)) for prompt in prompts)
    return timing


def without(plan: Plan, trick: str) -> Timing:
    with TRICKS[trick]():
        return step(plan) if plan.trains else answers(plan)


def answers(plan: Plan) -> Timing:
    """Grading included."""
    (evaluation,), timing = plan.evaluations, Timing()
    with open_runtime(plan) as runtime:
        started = start()
        for block in blocks(evaluation, runtime.tokenizer, runtime.block_size):
            groups = runtime.generate_answers(*requests_for(block, evaluation, plan.config.seed), lambda *_: None)
            rows = grade_block(block, groups, evaluation, runtime.tokenizer)
            timing.tokens += sum(row["tokens"] for row in rows)
            timing.prompt_tokens += sum(len(asked.tokens) for asked in block)
        timing.seconds = timing.generation = now() - started
    return timing


def memory_by_step(plan: Plan) -> SimpleNamespace:
    """The resident set in GB, every 50 steps of a long run."""
    with open_runtime(plan) as runtime:
        schedule = Schedule(plan.problems, plan.config.train, plan.steps, plan.config.seed)
        steps = train(runtime.trainer, runtime.source(), schedule)
        sizes = [round(psutil.Process().memory_info().rss / 1e9, 3) for each in steps if each.metrics["step"] % 50 == 0]
    return SimpleNamespace(resident=sizes)
