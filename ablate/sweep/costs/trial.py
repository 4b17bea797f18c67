"""`check --measure`: two real steps and a few real answers for each kind of cell, and the hours that they suggest."""

import gc
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

from ablate.cell.equipment import Equipment, equipped
from ablate.cell.plan import Plan
from ablate.cell.resume import choose_threads
from ablate.evaluation.answers import answer, blocks
from ablate.evaluation.spec import Evaluation
from ablate.models.device import explained_memory_errors, using_threads
from ablate.models.loading import local_folder
from ablate.system.progress import say
from ablate.system.seeds import permutation
from ablate.training.loop import train
from ablate.training.schedule import Schedule

STEPS = 2  # the first warms up, and the second is timed
ANSWERS = {"cpu": 16, "cuda": 256}  # of each benchmark
QUICK_SECONDS = 30


@dataclass
class Trials:
    """Seconds, by the settings that decide them."""

    starts: dict[Hashable, float] = field(default_factory=dict)
    steps: dict[Hashable, float] = field(default_factory=dict)
    answers: dict[Hashable, float] = field(default_factory=dict)
    counted: set[Hashable] = field(default_factory=set)  # work that several plans may ask for

    def seconds_left(self, plan: Plan) -> float:
        """It measures whatever no earlier cell has shown."""
        trains = plan.needs_training() and self._is_new(plan.folder)
        steps = plan.steps - max(plan.folder.checkpoint_steps(), default=0) if trains else 0
        asked = [*plan.missing_step_evaluations().items(), (plan.steps, plan.missing_evaluations())]
        evaluations = [each for step, own in asked for each in own if self._is_new((plan.folder, step, each.key))]
        if not steps and not evaluations:
            return 0.0
        unknown = list(
            {each.key: each for each in evaluations if (_machine(plan), each.key) not in self.answers}.values()
        )
        if (needs_steps := bool(steps) and _training(plan) not in self.steps) or unknown:
            self._measure(plan, needs_steps, unknown)
            gc.collect()  # one model at a time
        answering = sum(each.answers * self.answers[_machine(plan), each.key] for each in evaluations)
        return self.starts[_machine(plan)] + steps * self.steps.get(_training(plan), 0.0) + answering

    def _is_new(self, work: Hashable) -> bool:
        is_new = work not in self.counted
        self.counted.add(work)
        return is_new

    def _measure(self, plan: Plan, with_steps: bool, evaluations: Sequence[Evaluation]) -> None:
        local_folder(plan.model, weights=True)  # a download is no part of a cell's time
        config, started = plan.config, monotonic()
        with using_threads(choose_threads(plan)), explained_memory_errors(), equipped(plan) as equipment:
            self.starts[_machine(plan)] = monotonic() - started
            facts = equipment.description()
            say(f"Timing {config.model.name} {config.variant} on {facts['device']}, engine {facts['engine']}:")
            if with_steps:
                schedule = Schedule(plan.problems, config.train, STEPS, config.seed)
                *_, last = train(schedule, equipment.source(), equipment.updater())
                self.steps[_training(plan)] = last.metrics["seconds"]
                say(f"  {last.metrics['seconds']:.3g} s for a step")
            for evaluation in evaluations:
                self.answers[_machine(plan), evaluation.key] = seconds = _time_of_an_answer(equipment, evaluation)
                say(f"  {seconds:.3g} s for an answer of {evaluation.benchmark}")


def _time_of_an_answer(equipment: Equipment, evaluation: Evaluation) -> float:
    """Few answers make a poor batch, so a whole block follows where they are quick."""
    block = equipment.plan.config.eval.block_size
    few = min(ANSWERS[equipment.worker.model.device.type], block)
    seconds = _answered(equipment, evaluation, few)
    return _answered(equipment, evaluation, block) if few < block and seconds * block < QUICK_SECONDS else seconds


def _answered(equipment: Equipment, evaluation: Evaluation, count: int) -> float:
    config, worker = equipment.plan.config, equipment.worker
    drawn = permutation(len(evaluation.problems), "trial")[: math.ceil(count / evaluation.samples)]
    problems = tuple(evaluation.problems[place] for place in drawn)
    prompts = tuple(evaluation.prompts[place] for place in drawn)
    block = blocks(replace(evaluation, problems=problems, prompts=prompts), worker.tokenizer, count)[0]
    started = monotonic()
    answer(block, evaluation, equipment.evaluation_engine(), worker.tokenizer, config.seed, lambda *_: None)
    return (monotonic() - started) / len(block)


def _machine(plan: Plan) -> str:
    config = plan.config
    return repr((plan.model, config.model.dtype, config.engine, config.device, config.processes, config.threads))


def _training(plan: Plan) -> str:
    """With a KL term every selected sample runs through the model, so such objectives cost alike."""
    config, objective = plan.config, plan.config.objective
    passes: object = (objective.source, objective.selection, objective.max_rounds, objective.kl_in)
    passes = passes if objective.kl_coef and not plan.own_parts else objective
    train = replace(config.train, steps=None, learning_rate=0.0)
    return repr((_machine(plan), config.model.lora, config.data, config.prompt, config.reward, train, passes))
