"""`python -m ablate check [--measure] [overrides]`: all that a sweep does before its first cell, and what it found."""

from collections.abc import Sequence

from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.evaluation.spec import Evaluation
from ablate.models.loading import load_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.sweep import preflight
from ablate.sweep.costs.estimates import estimate
from ablate.sweep.costs.summary import of_a_cell, say_hours, say_totals
from ablate.sweep.queue import Sweep
from ablate.sweep.warnings import cautions
from ablate.system.errors import AblateError
from ablate.system.progress import say, warn
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, prompt_for


def check(configs: Sequence[Config], this_machine: bool = True, measure: bool = False) -> None:
    if measure and not this_machine:
        raise AblateError(
            "--measure times this machine, not Slurm's nodes. Run it on one of them, without hydra/launcher=slurm."
        )
    sweep = Sweep(configs)
    plans = sweep.plans
    pending = [plans[index] for index in sweep.pending]
    preflight.check(pending, this_machine)
    for caution in cautions(plans):
        warn(caution)
    shown = set()
    for plan in plans:
        tokenizer = load_tokenizer(plan.model)
        evaluations = {each.key: each for each in (*plan.evaluations, *plan.step_evaluations)}
        for section in (_training(plan, tokenizer), *(_evaluation(each, tokenizer) for each in evaluations.values())):
            if section and section not in shown:
                shown.add(section)
                say(section)
    costs = {index: estimate(plans[index], this_machine) for index in sweep.pending}
    for index, plan in enumerate(plans):
        work = [f"{plan.config.train.steps} steps"] if plan.needs_training() else []
        work += [f"{len(missing)} to evaluate"] if (missing := plan.missing_evaluations()) else []
        state = f"{', '.join(work) or 'nothing to do'}; {of_a_cell(costs[index])}" if index in costs else "finished"
        say(f"{plan.folder.path}: {state}")
    if pending:
        say_totals(pending, list(costs.values()), this_machine)
        if measure:
            say_hours(pending)
    say("No fault found. No cell was written.")


def _training(plan: Plan, tokenizer: ChatTokenizer) -> str | None:
    if not plan.split:
        return None
    config, split, first = plan.config, plan.split, plan.problems[0]
    lines = [
        f"Training on {config.data.path or config.data.name}: {len(split.train)} of {split.total} problems, "
        f"{len(split.validation)} held out for validation",
        _first(first, prompt_for(first, config.prompt), tokenizer),
    ]
    if config.objective.source == "solutions":
        lines += ["  Solution:", _quoted(FORMATS[config.prompt.format].write(first.reasoning, first.gold))]
    lines += [f"  Reward: {function.name}, weight {weight:g}" for function, weight in plan.functions]
    lines += [
        f"  objective.{key}: {code.name} passed the trial on made-up numbers" for key, code in plan.own_parts.items()
    ] * plan.needs_training()
    return "\n".join([*lines, ""])


def _evaluation(evaluation: Evaluation, tokenizer: ChatTokenizer) -> str:
    count = len(evaluation.problems)
    facts = [
        f"{count} of {evaluation.total} problems (partial)" if count < evaluation.total else f"{count} problems",
        f"temperature {evaluation.temperature:g}" if evaluation.temperature else "greedy",
        *([f"{evaluation.samples} samples each"] if evaluation.samples > 1 else []),
        *([f"judged by {evaluation.verifier.name}"] if evaluation.verifier else []),
    ]
    first = _first(evaluation.problems[0], evaluation.prompts[0], tokenizer)
    return f"Evaluating on {evaluation.benchmark}: {', '.join(facts)}\n{first}\n"


def _first(problem: Problem, prompt: Prompt, tokenizer: ChatTokenizer) -> str:
    tokens = tokenizer.encode_prompt(prompt)
    heading = f"  Problem {problem.id} ({problem.kind}), {len(tokens)} tokens:"
    return f"{heading}\n{_quoted(tokenizer.decode(tokens))}\n  Gold: {problem.gold or 'none'}"


def _quoted(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.removesuffix("\n").split("\n"))
