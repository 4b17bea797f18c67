"""ablate's side: the parts that a cell uses, put together as a cell does."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import psutil

from ablate.cell.equipment import equipped
from ablate.cell.plan import Plan
from ablate.evaluation.answers import answer, blocks
from ablate.tasks.prompts import prompt_for
from ablate.training.loop import train
from ablate.training.schedule import Schedule
from benchmarks.speed.timing import Timing, clocked, now, start


def step(plan: Plan) -> Timing:
    """The second step is timed, grading included. The first has one prompt and two new tokens."""
    config, timing = plan.config, Timing()
    schedule = Schedule(plan.problems, config.train, 2, config.seed)
    with equipped(plan) as equipment:
        source: Any = equipment.source()
        updater = equipment.updater()
        brief = replace(source, sampling=replace(source.sampling, max_new_tokens=2))
        updater.update(brief.groups(schedule.problems_at(1)[:1], 1), 1, config.train.learning_rate)
        source.engine.generate = clocked(source.engine.generate, timing)
        started = start()
        (report,) = train(schedule, source, updater, first=2)
        timing.seconds, timing.tokens = now() - started, report.metrics["tokens"]
        prompts = [prompt_for(problem, config.prompt) for problem in schedule.problems_at(2)]
        timing.prompt_tokens = sum(len(source.tokenizer.encode_prompt(prompt)) for prompt in prompts)
    return timing


def answers(plan: Plan) -> Timing:
    """Grading included."""
    (evaluation,), timing = plan.evaluations, Timing()
    with equipped(plan) as equipment:
        tokenizer, engine, started = equipment.worker.tokenizer, equipment.evaluation_engine(), start()
        for block in blocks(evaluation, tokenizer, plan.config.eval.block_size):
            rows = answer(block, evaluation, engine, tokenizer, plan.config.seed, lambda *_: None)
            timing.tokens += sum(row["tokens"] for row in rows)
            timing.prompt_tokens += sum(len(asked.tokens) for asked in block)
        timing.seconds = timing.generation = now() - started
    return timing


def memory_by_step(plan: Plan) -> SimpleNamespace:
    """The resident set in GB, every 50 steps of a long run."""
    with equipped(plan) as equipment:
        schedule = Schedule(plan.problems, plan.config.train, plan.steps, plan.config.seed)
        steps = train(schedule, equipment.source(), equipment.updater())
        sizes = [round(psutil.Process().memory_info().rss / 1e9, 3) for each in steps if each.metrics["step"] % 50 == 0]
    return SimpleNamespace(resident=sizes)
