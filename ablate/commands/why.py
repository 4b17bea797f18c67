"""`python -m ablate why A B [overrides]`: which settings account for the gap between two recipes."""

from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from typing import Any

from ablate.questions import why
from ablate.questions.mirrored import USUAL_BUDGET
from ablate.questions.question import Options, add_options, ask
from ablate.system.errors import AblateError


def run(arguments: Sequence[str], parser_class: type[ArgumentParser] = ArgumentParser) -> dict[str, Any] | None:
    parser = parser_class(
        "python -m ablate why",
        description="Train the mixtures of two recipes, and give each setting's share of B's accuracy minus A's. "
        "The same command resumes it.",
    )
    parser.add_argument("recipes", nargs=2, metavar="RECIPE", help="A and B: an objective, or a YAML file of settings")
    usual_budget = f"default: {USUAL_BUDGET}, or less for up to 3 settings and more from 10"
    options = add_options(parser, usual_budget).parse_intermixed_args(arguments, Options())
    given = options.recipes
    is_override = any("=" in recipe or "," in recipe for recipe in given)
    if is_override or any(override.startswith("objective=") for override in options.overrides):
        raise AblateError("why takes two recipes and then any overrides, as in `why grpo dapo model=tiny`.")
    return ask("why", given, options, arguments, partial(why.plan, budget=options.budget))
