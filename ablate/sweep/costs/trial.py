"""`check --measure`: two real steps and a few real answers for each kind of cell, and the hours that they suggest."""

import gc
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from ablate.cell.plan import Plan
from ablate.cell.ranks import run_on_all_ranks
from ablate.cell.runtime import Runtime
from ablate.cell.shared_steps import branching_step, step_at_hand
from ablate.evaluation.answers import blocks, grade_block
from ablate.evaluation.spec import Evaluation
from ablate.models.loading import local_folder
from ablate.models.teacher_source import teacher_kind
from ablate.objectives.parts import has_critic
from ablate.system.progress import say
from ablate.system.seeds import permutation

STEPS = 2  # the first warms up, and the second is timed
ANSWERS = {"cpu": 16, "cuda": 256}  # of each benchmark
QUICK_SECONDS = 30


@dataclass
class Trials:
    """The measured seconds of a start, a step and an answer, by the settings that decide them."""

    starts: dict[Hashable, float] = field(default_factory=dict)
    steps: dict[Hashable, float] = field(default_factory=dict)
    tokens: dict[Hashable, int] = field(default_factory=dict)  # that such a step generates
    answers: dict[Hashable, float] = field(default_factory=dict)
    counted: set[Hashable] = field(default_factory=set)  # work that several plans may ask for
    trained: list[Plan] = field(default_factory=list)  # whose steps are counted

    def seconds_left(self, plan: Plan) -> float:
        """Return the time that a cell still needs, measuring whatever no earlier cell has shown."""
        trains = plan.needs_training() and self._is_new(plan.folder)
        last, budget = plan.steps, plan.config.train.max_tokens
        if trains and budget:
            if _training(plan) not in self.steps:
                self._measure(plan.stages[0], True, [])
            last = min(last, math.ceil(budget / self.tokens[_training(plan)]))
        steps = self._steps_left(plan, last) if trains else []
        asked = [each for each in plan.missing_step_evaluations().items() if each[0] <= last]
        asked.append((last, plan.missing_evaluations()))
        evaluations = [each for step, own in asked for each in own if self._is_new((plan.folder, step, each.key))]
        if not steps and not evaluations:
            return 0.0
        unknown = list(
            {each.key: each for each in evaluations if (_machine(plan), each.key) not in self.answers}.values()
        )
        for stage, _ in steps:
            if _training(stage) not in self.steps:
                self._measure(stage, True, unknown)
                unknown = []
        if unknown:
            self._measure(plan, False, unknown)
        answering = sum(each.answers * self.answers[_machine(plan), each.key] for each in evaluations)
        training = sum(count * self.steps[_training(stage)] for stage, count in steps)
        return self.starts[_machine(plan)] + training + answering

    def _steps_left(self, plan: Plan, last: int) -> list[tuple[Plan, int]]:
        """Return each stage with its steps up to `last` that are neither at hand nor shared with an earlier cell."""
        done = max([step_at_hand(plan), *(branching_step(plan, earlier) for earlier in self.trained)])
        self.trained.append(plan)
        left, before = [], 0
        for stage in plan.stages:
            end = before + (stage.config.train.steps or 0)
            left.append((stage, min(end, last) - max(before, done)))
            before = end
        return [(stage, count) for stage, count in left if count > 0]

    def _is_new(self, work: Hashable) -> bool:
        is_new = work not in self.counted
        self.counted.add(work)
        return is_new

    def _measure(self, plan: Plan, with_steps: bool, evaluations: Sequence[Evaluation]) -> None:
        for model in (plan.model, *plan.teachers):
            local_folder(model, weights=True)  # a download is no part of a cell's time
        if with_steps:  # of this one stage, whatever the timeline has at the start of the run
            kept = {key: value for key, value in plan.identity.items() if not key.startswith(("then.", "anneal."))}
            train = plan.config.train
            own = {"train.learning_rate": train.learning_rate, "train.schedule": "constant"}
            own |= {"train.minibatches": train.minibatches, "train.updates_per_rollout": train.updates_per_rollout}
            plan = replace(plan, identity=kept | own | {"train.schedule_steps": None, "train.steps": STEPS})
        trial = partial(_trial, monotonic(), with_steps, evaluations)
        start, (step, tokens), answers = run_on_all_ranks(trial, plan)
        gc.collect()  # one model at a time
        self.starts[_machine(plan)] = start
        if with_steps:
            self.steps[_training(plan)], self.tokens[_training(plan)] = step, tokens
            say(f"  {step:.3g} s for a step")
        for evaluation, seconds in zip(evaluations, answers, strict=True):
            self.answers[_machine(plan), evaluation.key] = seconds
            say(f"  {seconds:.3g} s for an answer of {evaluation.benchmark}")


def _trial(
    started: float, with_steps: bool, evaluations: Sequence[Evaluation], runtime: Runtime
) -> tuple[float, tuple[float, int], list[float]]:
    """Return the seconds of a start, the seconds and tokens of a step, and the seconds of each evaluation's answer."""
    start, step, config, facts = monotonic() - started, (0.0, 0), runtime.plan.config, runtime.description()
    if runtime.world.is_main:
        say(f"Timing {config.model.name} {config.variant} on {facts['device']}, engine {facts['engine']}:")
    if with_steps and runtime.trainer:
        training = runtime.training()
        *_, last = [training.take_step(number) for number in range(1, STEPS + 1)]
        step = last.metrics["seconds"], last.metrics["tokens"]
    return start, step, [_seconds_per_answer(runtime, evaluation) for evaluation in evaluations]


def _seconds_per_answer(runtime: Runtime, evaluation: Evaluation) -> float:
    """Time a few answers. They make a poor batch, so a whole block follows if they were quick."""
    block = runtime.block_size
    few = min(ANSWERS[runtime.model.device.type], block)
    seconds = _time_block(runtime, evaluation, few)
    return _time_block(runtime, evaluation, block) if few < block and seconds * block < QUICK_SECONDS else seconds


def _time_block(runtime: Runtime, evaluation: Evaluation, count: int) -> float:
    """Return rank 0's seconds for each of `count` answers, grading included."""
    drawn = permutation(len(evaluation.problems), "trial")[: math.ceil(count / evaluation.samples)]
    problems = tuple(evaluation.problems[index] for index in drawn)
    prompts = tuple(evaluation.prompts[index] for index in drawn)
    block = blocks(replace(evaluation, problems=problems, prompts=prompts), runtime.tokenizer, count)[0]
    started = monotonic()
    replies = runtime.answer(block, evaluation)
    if runtime.world.is_main:
        grade_block(block, replies, evaluation)
    return runtime.world.from_main(lambda: (monotonic() - started) / len(block))


def _machine(plan: Plan) -> str:
    config = plan.config
    return repr((plan.model, config.model.dtype, config.engine, config.device, config.processes, config.threads))


def _training(plan: Plan) -> str:
    """Return the settings that decide a step's time. With a KL term all samples run, so such objectives cost alike."""
    config, objective = plan.config, plan.config.objective
    passes: object = (objective.source, objective.selection, objective.max_rounds, objective.kl_in, objective.tokens)
    has_more_work = plan.objective_functions or has_critic(objective) or teacher_kind(config)
    passes = passes if objective.kl_coef and not has_more_work else (objective, config.teacher)
    train = replace(config.train, steps=None, learning_rate=0.0)
    return repr((_machine(plan), config.model, config.data, config.prompt, config.reward, train, passes))
