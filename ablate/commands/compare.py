"""`python -m ablate compare objective=A,B,… [overrides]`: tune each, and add runs until the answer is known."""

from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from typing import Any

from ablate.analysis.inference.claims import MARGIN
from ablate.questions import compare
from ablate.questions.question import Options, add_options, ask, number_of_runs
from ablate.questions.recipes import is_file_name
from ablate.system.errors import AblateError


def run(arguments: Sequence[str], parser_class: type[ArgumentParser] = ArgumentParser) -> dict[str, Any] | None:
    parser = parser_class(
        "python -m ablate compare",
        description="Tune each objective's learning rate, and add runs until each pair is better, worse or equal. "
        "List them as objective=A,B. Each may be a YAML file of settings too, as in recipe=a.yaml,b.yaml. "
        "The same command resumes it.",
    )
    within = f"the difference within which two count as equal (default: {100 * MARGIN:g})"
    parser.add_argument("--margin", type=float, default=100 * MARGIN, metavar="POINTS", help=within)
    at_once = (
        f"the runs that are added at once to open pairs (default: 1, or {compare.PARALLEL_ON_A_CLUSTER} on a cluster)"
    )
    parser.add_argument("--parallel", type=number_of_runs, metavar="RUNS", help=at_once)
    add_options(parser, f"default: {compare.RUNS_FOR_EACH} for each objective")
    options = parser.parse_intermixed_args(arguments, Options())
    axis = "recipe" if _listed(options.overrides, "recipe")[1:] else "objective"
    given = _listed(options.overrides, axis)
    if len(given) < 2:
        raise AblateError(
            "compare needs two objectives or more, as in objective=grpo,raft, objective=grpo,mine.yaml or "
            "recipe=a.yaml,b.yaml."
        )
    if axis == "recipe":
        _check_recipes(given, _listed(options.overrides, "objective"))
    if not 0 <= options.margin < 100:
        raise AblateError(f"--margin {options.margin:g} is not allowed. Give points of accuracy, such as 2.")
    if not all(word.removeprefix("seed=").isdecimal() for word in options.overrides if word.startswith("seed=")):
        raise AblateError("compare adds seeds as it needs them. Drop seed, or give the first one, as in seed=0.")
    options.overrides = [word for word in options.overrides if not word.startswith(f"{axis}=")]
    planner = partial(compare.plan, budget=options.budget, margin=options.margin / 100, parallel=options.parallel)
    return ask("compare", given, options, arguments, planner)


def _listed(overrides: Sequence[str], key: str) -> list[str]:
    lists = [word.removeprefix(f"{key}=") for word in overrides if word.startswith(f"{key}=")]
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


def _check_recipes(recipes: Sequence[str], objectives: Sequence[str]) -> None:
    if objectives[1:] or any(map(is_file_name, objectives)) or not all(map(is_file_name, recipes)):
        everything = ",".join([*objectives, *recipes])
        raise AblateError(
            f"compare takes one list, and recipe= only YAML files. For names and files, write objective={everything}."
        )
