"""What `compare` and `why` share: their arguments, their first lines, and how an answer is shown and kept."""

import json
import sys
import textwrap
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ablate.analysis.figures.forest import Forest, draw_forests
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.tables.text import as_markdown, for_terminal, markdown, wrapped
from ablate.analysis.words import counted, listed
from ablate.cell.plan import Plan
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.config.schema import Config
from ablate.config.stages import stages_of
from ablate.evaluation.episodes import return_text
from ablate.evaluation.spec import Evaluation
from ablate.plugins.code import code_pinned
from ablate.questions.recipes import Recipe, read_recipes
from ablate.questions.runner import Runner
from ablate.store.questions import ANSWERS, QuestionRecord, write_answer
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.progress import say
from ablate.system.secrets import hidden, redacted


class Options(Arguments):
    """A question's arguments."""

    budget: int | None
    plan: bool
    json: bool


@dataclass(frozen=True)
class Answer:
    """An answer in words, as tables, as a figure and as data."""

    sentences: Sequence[str]
    sheets: Sequence[Sheet]
    forest: Forest
    notes: Sequence[str]
    data: Mapping[str, Any]


# Prints the plan, and returns the function that carries it out.
Planner = Callable[[Sequence[Recipe], Runner], Callable[[], Answer]]


def add_options(parser: ArgumentParser, usual_budget: str) -> ArgumentParser:
    parser.add_argument(
        "--budget", type=number_of_runs, metavar="RUNS", help=f"the most training runs ({usual_budget})"
    )
    parser.add_argument("--plan", action="store_true", help="print the plan and its cost, and run nothing")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON, and the progress to stderr")
    return Arguments.add_to(parser)


def ask(
    kind: str, given: Sequence[str], options: Options, words: Sequence[str], planner: Planner
) -> dict[str, Any] | None:
    """Plan a question about the `given` recipes, run it, and show its answer. `words` are its command's arguments.

    Return what `--json` prints, or None under `--plan`.
    """
    name = f"{kind}-{json_sha256([given, sorted(options.overrides)])[:8]}"
    if not any(override.startswith("sweep_name=") for override in options.overrides):
        options.overrides = [*options.overrides, f"sweep_name={name}"]
    command = redacted(["python", "-m", "ablate", kind, *(word for word in words if word != "--json")])
    with redirect_stdout(sys.stderr) if options.json else nullcontext(), private_hydra(options) as hydra, code_pinned():
        recipes = read_recipes(hydra, given, options)
        output_dir, name = Path(recipes[0].config.output_dir).expanduser(), recipes[0].config.sweep_name or name
        record = None if options.plan else QuestionRecord(output_dir, name, command)
        carry_out = planner(recipes, Runner(hydra.config_loader, recipes[0].job, command, record))
        if not record:
            return None
        with record.running():
            answer = carry_out()
            data = dict(json.loads(json.dumps({"question": kind, "command": command, **hidden(answer.data)})))
            moved = write_answer(output_dir, name, data, _files(answer, command))
        say("\n".join(["", *map(for_terminal, answer.sheets), *map(wrapped, answer.notes), ""]))
        if moved:
            say(f"The earlier answer of this name is kept in {moved}.")
        say(f"Written to {output_dir / ANSWERS / name}: answer.md, answer.json, answer.png and answer.pdf.")
        say("\n".join(["", *map(wrapped, answer.sentences)]))
    if options.json:
        say(json.dumps(data, indent=2))
    return data


def tested_on(plans: Mapping[str, Plan]) -> str:
    """Return what the recipes of these plans are tested on, such as "the mean of toy and toy_greedy"."""
    (first, plan), *others = plans.items()
    if not (names := list(map(name_of, plan.evaluations))):
        raise AblateError("A question needs a benchmark to test on. Drop eval=none, or choose one, as in eval=gsm8k.")
    for name, other in others:
        if list(map(basis_of, other.evaluations)) != list(map(basis_of, plan.evaluations)):
            raise AblateError(
                f"{first} and {name} would be tested on different problems or by different verifiers, since the "
                "evaluation follows their data, their reward.verifier or their env. Choose an eval that does not, or "
                "set eval.options, eval.verifier or eval.max_turns in the command."
            )
    several = listed(names) if len(names) < 4 else f"{len(names)} benchmarks"
    return names[0] if len(names) == 1 else f"the mean of {several}"


def name_of(evaluation: Evaluation) -> str:
    notes = ["partial"] if len(evaluation.problems) < evaluation.total else []
    notes += [return_text(evaluation.return_range)] if evaluation.return_range else []
    return evaluation.benchmark + (f" ({', '.join(notes)})" if notes else "")


def basis_of(evaluation: Evaluation) -> tuple[object, ...]:
    """Return what two evaluations must share for their scores to be compared: the problems and their judge.

    An environment's class makes its problems and judges them. Tools are only a means, so they may differ.
    """
    settings, has_class = evaluation.settings, evaluation.environment and evaluation.environment.factory
    return evaluation.content, settings["verifier"], (settings["env"], settings["max_turns"]) if has_class else None


def sizes_of_runs(plans: Mapping[str, Plan]) -> str:
    """Return sentences on the cost of one run of each recipe."""
    by_work: dict[str, list[str]] = {}
    for name, plan in plans.items():
        by_work.setdefault(_work_of(plan), []).append(name)
    runs = [f"A run{f' of {listed(names)}' if len(by_work) > 1 else ''} {work}." for work, names in by_work.items()]
    answers = counted(sum(evaluation.answers for evaluation in plan.evaluations), "answer")
    return f"{' '.join(runs)} Each is tested with {answers}."


def _work_of(plan: Plan) -> str:
    """Return words such as "takes 10 steps of 8 samples, then 20 steps of 128 samples"."""
    if plan.config.train.max_tokens and plan.config.objective.source == "rollouts":
        return f"generates {plan.config.train.max_tokens:,} tokens"

    def samples(stage: Config) -> int:
        return stage.train.prompts_per_step * (stage.train.group_size if stage.objective.source == "rollouts" else 1)

    stretches = []
    for count, stages in groupby(stages_of(plan.config), samples):
        steps = sum(stage.train.steps or 0 for stage in stages)
        stretches.append(f"{counted(steps, 'step')} of {counted(count, 'sample')}")
    return f"takes {', then '.join(stretches)}"


def _files(answer: Answer, command: str) -> dict[str, bytes]:
    """Return the answer as a page and as pictures, by file name."""
    pictures = draw_forests([answer.forest], formats=("pdf", "png"))
    parts = [" ".join(map(markdown, answer.sentences)) + "\n", "![The answer's intervals](answer.png)\n"]
    parts += [*map(as_markdown, answer.sheets), *(f"{markdown(note)}\n" for note in answer.notes)]
    parts.append(textwrap.indent(command, "    ") + "\n")
    return {"answer.md": "\n".join(parts).encode(), "answer.png": pictures["png"], "answer.pdf": pictures["pdf"]}


def number_of_runs(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text} is not a number of runs. Give a whole number above 0")
    return int(text)
