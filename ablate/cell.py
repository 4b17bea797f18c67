"""One cell from start to result: train if that is still to do, then run the evaluations that are missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from transformers import PreTrainedModel

from ablate.engines.interface import Engine, Sampling
from ablate.engines.native import NativeEngine
from ablate.errors import AblateError
from ablate.evaluation.answers import answer
from ablate.evaluation.scores import scores
from ablate.models.codec import Codec
from ablate.models.device import choose_device, choose_dtype, describe
from ablate.models.loading import load_codec, load_model, local_folder
from ablate.objectives.objective import Objective
from ablate.plan import Plan
from ablate.progress import say, track, warn
from ablate.store.provenance import circumstances
from ablate.store.wandb_mirror import Mirror, RunLabels, mirror
from ablate.tasks.formats import FORMATS
from ablate.tasks.rewards import Rewarder
from ablate.training.loop import train
from ablate.training.policy import Policy, load_adapter
from ablate.training.schedule import Schedule
from ablate.training.sources import Rollouts, Solutions, Source
from ablate.training.update import Updater


def run_cell(plan: Plan) -> None:
    with plan.folder.locked():
        if not plan.is_finished():  # another process may have finished it while we waited for the lock
            with _out_of_memory_explained():
                _run(plan)


@contextmanager
def _out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise AblateError(
            "Out of memory. Lower engine.batch_tokens (generation) or train.micro_batch_tokens (the update). "
            "Neither changes the experiment."
        ) from error


def _run(plan: Plan) -> None:
    config, folder = plan.config, plan.folder
    device = choose_device(config.device)
    dtype = choose_dtype(config.model.dtype, device)
    codec, model = load_codec(plan.model), load_model(plan.model, dtype).to(device)
    engine = NativeEngine(model, codec.end_tokens, config.engine.batch_tokens)

    training = plan.needs_training()
    if training or not (plan.trains or folder.result()):
        folder.start(asdict(config), {"model": asdict(plan.model), "identity": plan.identity})
    work = {"trains": training, "evaluates": [evaluation.key for evaluation in plan.missing_evaluations()]}
    folder.record_run(circumstances() | describe(device, dtype) | {"engine": engine.name} | work)

    with mirror(folder, config.wandb, RunLabels(config.sweep_name, config.objective.name, asdict(config))) as view:
        if training:
            _train(plan, model, codec, engine, view)
        elif plan.trains:
            load_adapter(model, folder.adapter)
        _evaluate(plan, codec, engine)


def _train(plan: Plan, model: PreTrainedModel, codec: Codec, engine: Engine, view: Mirror) -> None:
    config = plan.config
    assert config.train.steps is not None
    policy = Policy(model, config.model.lora, config.seed, config.train.gradient_checkpointing)
    schedule = Schedule(plan.problems, config.train, config.train.steps, config.seed)
    updater = Updater(policy, Objective(config.objective), config.train)
    with track("train", schedule.steps) as advance:
        for report in train(schedule, _source(plan, codec, engine), updater):
            plan.folder.record_step(report.metrics, report.samples)
            shown = ("loss",) if report.metrics["reward"] is None else ("reward", "length")
            advance(1, "  ".join(f"{name} {report.metrics[name]:.2f}" for name in shown))
            if (step := report.metrics["step"]) in plan.evaluation_steps():
                _evaluate_at(step, plan, codec, engine)
            view.log_step(report.metrics, plan.folder.step_evaluations())
    if failures := sum((row["grader_timeouts"] or 0) + (row["grader_errors"] or 0) for row in plan.folder.metrics()):
        warn(f"the grader failed on {failures} rollouts, which earned nothing for correctness. See metrics.jsonl.")
    if not any(metrics["grad_norm"] for metrics in plan.folder.metrics()):
        warn(
            "every gradient was 0, so nothing was learnt. If the rewards in samples.jsonl are all alike, "
            "try a higher train.max_new_tokens, more prompts per step, or another model."
        )
    if plan.model.kind == "hub":
        policy.save(plan.folder.adapter, plan.model.path, plan.model.revision)
    else:
        policy.save(plan.folder.adapter, str(local_folder(plan.model, weights=True)), None)


def _source(plan: Plan, codec: Codec, engine: Engine) -> Source:
    config = plan.config
    if config.objective.source == "solutions":
        return Solutions(codec, config.prompt)
    return Rollouts(
        codec=codec,
        prompt=config.prompt,
        engine=engine,
        sampling=Sampling(config.train.temperature, config.train.max_new_tokens),
        group_size=config.train.group_size,
        rewarder=Rewarder(config.reward, FORMATS[config.prompt.format], plan.functions),
        parts=config.objective,
        seed=config.seed,
    )


def _evaluate(plan: Plan, codec: Codec, engine: Engine) -> None:
    config, folder = plan.config, plan.folder
    labels = {"model": config.model.name, "objective": config.objective.name, "seed": config.seed}
    entries = list(folder.evaluations().values())
    after_last_step = {
        entry["key"]: entry for entry in folder.step_evaluations() if entry["step"] == config.train.steps
    }
    for evaluation in plan.missing_evaluations():
        if evaluation.key in after_last_step:
            answers = folder.answers(after_last_step[evaluation.key])
        else:
            answers = answer(evaluation, engine, codec, config.seed, f"eval {evaluation.benchmark}")
        entry = evaluation.description() | scores(answers)
        entries.append(folder.record_evaluation(entry, answers))
        folder.write_result(labels, entries)  # after each, so that a kill costs one evaluation at most
    if not plan.evaluations:
        folder.write_result(labels, entries)


def _evaluate_at(step: int, plan: Plan, codec: Codec, engine: Engine) -> None:
    for evaluation in plan.step_evaluations:
        label = f"eval {evaluation.benchmark} at step {step}"
        answers = answer(evaluation, engine, codec, plan.config.seed, label)
        entry = evaluation.description() | scores(answers)
        plan.folder.record_step_evaluation(step, entry, answers)
        say(f"  {label}: {entry['accuracy']:.1%} correct")
