"""`python -m ablate import FILE [name=value ...] [--drop NAMES] [--out FILE]`."""

import shlex
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from omegaconf import MISSING

from ablate.config.foreign.verl import VERL
from ablate.porting.original import Original
from ablate.porting.overrides import parse_override
from ablate.porting.port import port
from ablate.porting.recipe_check import check_recipe
from ablate.porting.recipe_files import recipe_text, write_recipes
from ablate.porting.sources import read_original
from ablate.system.errors import AblateError
from ablate.system.progress import say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser(
        "python -m ablate import",
        description="Print the recipe that trains what a TRL or verl run would. No code of the file is run.",
    )
    parser.add_argument(
        "source",
        metavar="FILE",
        help="TRL's YAML, script, training_args.bin or checkpoint; verl's YAML or shell script, or its first override",
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="name=value", help="a setting of TRL's or verl's, or one of ablate's keys"
    )
    parser.add_argument(
        "--drop", action="append", default=[], metavar="NAMES", help="refused settings to go without, with commas"
    )
    parser.add_argument("--out", type=Path, help="write the recipe to this file, and a baseline for `why` beside it")
    options = parser.parse_intermixed_args(arguments)

    path = Path(options.source).expanduser()
    if "=" in options.source and not path.exists():
        original, words = Original(VERL), [options.source, *options.overrides]
        if not any(word.lstrip("+").startswith(("actor_rollout_ref.", "algorithm.")) for word in words):
            raise AblateError("import takes a file first, or verl's overrides alone. See `python -m ablate import -h`.")
    else:
        original, words = read_original(path), options.overrides
    drop = [name for names in options.drop for name in names.split(",")]
    ported = port(original, dict(map(parse_override, words)), drop)
    check_recipe(ported.recipe)
    if not options.out:
        say(recipe_text(ported).rstrip())
        return

    baseline = write_recipes(ported, options.out.expanduser())
    missing = "".join(f" {key}=…" for key, value in ported.recipe.items() if value == MISSING)
    recipe = shlex.quote(str(options.out))
    say(recipe_text(ported))
    say(f"Wrote that to {options.out}, and a baseline to {baseline}.")
    say(f"  Train it:               python -m ablate recipe={recipe}{missing}")
    say(f"  Which settings matter:  python -m ablate why {shlex.quote(str(baseline))} {recipe}{missing}")
