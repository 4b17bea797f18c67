"""`python -m ablate check [--measure] [overrides]`: all that a sweep does before its first cell, and what it found."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from ablate.cell.episodes import evaluation_environment, training_environment
from ablate.cell.plan import Plan
from ablate.cell.training_summary import training_summary
from ablate.config.private_hydra import Arguments
from ablate.evaluation.spec import Evaluation
from ablate.models.loading import tokenizer_for
from ablate.models.tokenizer import ChatTokenizer, Tokens
from ablate.rollouts.environments import SingleTurn, Solutions, Task
from ablate.rollouts.episodes import Episode
from ablate.rollouts.multi_turn import MultiTurn
from ablate.sweep import preflight
from ablate.sweep.compose import compose_sweep
from ablate.sweep.costs.estimates import estimates
from ablate.sweep.costs.summary import describe_cost, say_hours, say_totals
from ablate.sweep.pipeline import Sweep
from ablate.sweep.warnings import sweep_warnings
from ablate.system import signals
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.system.progress import say, warn
from ablate.tasks.catalog import Split, ignored_columns
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from ablate.tasks.repeats import question_keys
from ablate.tasks.stops import describe_stop


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate check", description="Find faults and estimate costs. Writes no cell.")
    parser.add_argument("--measure", action="store_true", help="also time two steps and some answers, for the hours")
    options = Arguments.add_to(parser).parse_intermixed_args(arguments, Arguments())
    jobs = compose_sweep(options)
    this_machine = not jobs[0].runs_elsewhere
    if options.measure and not this_machine:
        raise AblateError(
            "--measure times this machine, not the cluster's nodes. Run it on one of them, without hydra/launcher."
        )
    sweep = Sweep(jobs)
    plans, pending = sweep.plans, sweep.pending_plans
    preflight.check(pending, this_machine)
    for warning in sweep_warnings(plans):
        warn(warning)
    for section in dict.fromkeys(_sections(plans)):
        say(section)
    for path, names in ignored_columns().items():
        say(f"Columns of {path} that are ignored, except by functions of your own: {', '.join(names)}\n")
    costs = dict(zip(sweep.pending, estimates(pending, this_machine), strict=True))
    for index, plan in enumerate(plans):
        budget = plan.config.train.max_tokens
        work = [f"{budget:,} tokens" if budget else f"{plan.steps} steps"] if plan.needs_training() else []
        work += [f"{len(missing)} to evaluate"] if (missing := plan.missing_evaluations()) else []
        state = f"{', '.join(work) or 'nothing to do'}; {describe_cost(costs[index])}" if index in costs else "finished"
        say(f"{plan.folder.path}: {state}")
    if pending:
        say_totals(pending, list(costs.values()), this_machine)
        if options.measure:
            with signals.handled():
                say_hours(pending)
    say("No fault found. No cell was written.")


def _sections(plans: Sequence[Plan]) -> Iterator[str]:
    """Describe what the cells train and are evaluated on, once for all that share it."""
    seen = set()
    for plan in plans:
        config, tokenizer = plan.config, tokenizer_for(plan.model, plan.config.prompt)
        reading = repr((plan.model, config.prompt))
        summary = training_summary(plan) if plan.trains else []
        training = repr((config.data, config.env, config.objective, config.then, summary, plan.needs_training()))
        if plan.trains and (reading, training) not in seen:
            yield _training(plan, summary, tokenizer)
        evaluations = {evaluation.key: evaluation for evaluation in (*plan.evaluations, *plan.step_evaluations)}
        for key, evaluation in evaluations.items():
            if (reading, key) not in seen:
                yield _evaluation(plan, evaluation, tokenizer)
        seen |= {(reading, shown) for shown in (training, *evaluations)}


def _training(plan: Plan, summary: Sequence[str], tokenizer: ChatTokenizer) -> str:
    stages = {(stage.problems_hash, stage.config.objective.source): stage for stage in plan.stages}
    lines = [line for stage in stages.values() if stage.split for line in _data(stage, stage.split, tokenizer)]
    lines += [f"  {line}" for line in summary]
    if plan.needs_training():
        functions = [(key, code.name) for stage in plan.stages for key, code in stage.objective_functions.items()]
        lines += [
            f"  objective.{key}: {name} passed the trial on made-up numbers" for key, name in dict.fromkeys(functions)
        ]
    return "\n".join([*lines, ""])


def _data(stage: Plan, split: Split, tokenizer: ChatTokenizer) -> list[str]:
    config, first = stage.config, split.train[0]
    lines = [
        f"Training on {config.data.path or config.data.name}: {len(split.train)} of {split.total} problems, "
        f"{len(split.validation)} held out for validation{_repeats(split.train)}",
    ]
    task, source = Task(first, prompt_for(first, config.prompt)), training_environment(stage, tokenizer, World())
    if isinstance(source, SingleTurn | MultiTurn):
        return [*lines, _first(first, _prompt_tokens(source, task), tokenizer)]
    episode = source.episode(task)
    lines.append(_first(first, episode.prompt, tokenizer))
    if isinstance(source, Solutions):
        return [*lines, "  Solution:", _quoted(episode.text)]
    return [*lines, "  Solution, with what is trained on between ⟦ and ⟧:", _quoted(_marked(episode, tokenizer))]


def _prompt_tokens(environment: SingleTurn | MultiTurn, task: Task) -> Tokens:
    if isinstance(environment, SingleTurn):
        return environment.tokenizer.encode_prompt(task.prompt)
    (play,) = environment.start([replace(task, sampling_seeds=(0,))])
    environment.close([play])
    return play.transcript.prompt


def _marked(episode: Episode, tokenizer: ChatTokenizer) -> str:
    pieces = []
    for is_trained, run in groupby(zip(episode.completion, episode.loss_mask or (), strict=True), itemgetter(1)):
        text = tokenizer.pretrained.decode([token for token, _ in run])
        pieces.append(f"⟦{text}⟧" if is_trained else str(text))
    return "".join(pieces)


def _evaluation(plan: Plan, evaluation: Evaluation, tokenizer: ChatTokenizer) -> str:
    count = len(evaluation.problems)
    facts = [
        f"{count} of {evaluation.total} problems (partial)" if count < evaluation.total else f"{count} problems",
        f"temperature {evaluation.temperature:g}" if evaluation.temperature else "greedy",
        *([f"{evaluation.samples} samples each"] if evaluation.samples > 1 else []),
        *([f"{evaluation.dropped} left out as trained or tuned on"] if evaluation.dropped else []),
        *([f"{evaluation.overlap} of them trained or tuned on"] if evaluation.overlap else []),
        *([describe_stop(evaluation.stop)] if evaluation.stop else []),
        *([f"judged by {evaluation.verifier.name}"] if evaluation.verifier else []),
    ]
    task = Task(evaluation.problems[0], evaluation.prompts[0])
    tokens = _prompt_tokens(evaluation_environment(plan, evaluation, tokenizer, World()), task)
    first = _first(task.problem, tokens, tokenizer)
    return f"Evaluating on {evaluation.benchmark}: {', '.join(facts)}{_repeats(evaluation.problems)}\n{first}\n"


def _repeats(problems: Sequence[Problem]) -> str:
    distinct = len(set(question_keys(problems)))
    repeats = len(problems) - distinct
    return f". {repeats} are repeats, which leaves {distinct} distinct problems" if repeats else ""


def _first(problem: Problem, tokens: Tokens, tokenizer: ChatTokenizer) -> str:
    golds = " or ".join([problem.gold, *problem.other_golds])
    heading = f"  Problem {problem.id} ({problem.kind}), {len(tokens)} tokens:"
    return f"{heading}\n{_quoted(tokenizer.decode(tokens))}\n  Gold: {golds or 'none'}"


def _quoted(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.removesuffix("\n").split("\n"))
