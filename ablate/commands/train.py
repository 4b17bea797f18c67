"""`python -m ablate [-m] [key=value ...]`: train and evaluate, or show what one of Hydra's flags asks for."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.utils import configure_log

from ablate.config.private_hydra import Arguments, private_hydra
from ablate.config.recipes import key_of, override_for, read_recipe, stage_overrides
from ablate.internals.of_hydra import Hydra, get_args_parser
from ablate.system.errors import AblateError, fail
from ablate.system.torchrun import launched_ranks

if TYPE_CHECKING:
    from ablate.system.distributed import World


def run(words: Sequence[str]) -> None:
    parser = get_args_parser()
    arguments = parser.parse_intermixed_args(words, Arguments())
    ranks = launched_ranks()
    if not ranks:
        _run(parser, arguments, None)
        return
    from ablate.cell.ranks import as_main_rank, as_other_rank
    from ablate.system.distributed import World

    world = World(*ranks)
    if not world.is_main:
        as_other_rank(world)
        return
    with as_main_rank(world):  # around the whole command: the other ranks wait even if the cell is finished
        try:
            _run(parser, arguments, world)
        except Exception as error:
            fail(error)  # before the other ranks end, at which torchrun stops this one


def _run(parser: ArgumentParser, arguments: Arguments, world: "World | None") -> None:
    _check_flags(arguments)
    with private_hydra(arguments) as hydra:
        if arguments.help or arguments.hydra_help or arguments.cfg or arguments.info or arguments.shell_completion:
            _show(hydra, parser, arguments)
            return
        from ablate.sweep.compose import compose_command  # these two are kept out of --help and --cfg
        from ablate.sweep.launch import run_command

        command = compose_command(hydra, arguments, multirun=arguments.multirun)
        configure_log(command.config.hydra.hydra_logging, command.config.hydra.verbose)
        run_command(command, world)


def _check_flags(arguments: Arguments) -> None:
    if arguments.help:
        return
    if arguments.multirun and (arguments.cfg or arguments.info):
        raise AblateError("--cfg and --info show one cell. Drop -m, and give one value for each key.")
    actions = [arguments.run, arguments.multirun, arguments.cfg, arguments.info, arguments.shell_completion]
    if sum(map(bool, actions)) > 1:
        raise AblateError("--run, -m, --cfg, --info and --shell-completion exclude each other. Give only one.")
    if arguments.resolve and not arguments.cfg:
        raise AblateError("--resolve goes with --cfg or --help. Add `--cfg job` to see the settings.")
    if arguments.experimental_rerun:
        raise AblateError("ablate does not take --experimental-rerun. Run the command in the cell's provenance.json.")


def _show(hydra: Hydra, parser: ArgumentParser, arguments: Arguments) -> None:
    name, overrides = arguments.config_name, _with_recipe(arguments.overrides)
    if arguments.help:
        hydra.app_help(name, parser, arguments)
    elif arguments.hydra_help:
        hydra.hydra_help(name, parser, arguments)
    elif arguments.cfg:
        hydra.show_cfg(name, overrides, cfg_type=arguments.cfg, package=arguments.package, resolve=arguments.resolve)
    elif arguments.info:
        hydra.show_info(arguments.info, name, overrides)
    else:
        hydra.shell_completion(name, overrides)


def _with_recipe(overrides: Sequence[str]) -> list[str]:
    """Return the overrides with those of the recipe that they name, so that `--cfg` shows its first stage."""
    named = [override.partition("=")[2].strip("'\"") for override in overrides if key_of(override) == "recipe"]
    if not named or named[-1] == "null":
        return list(overrides)
    recipe = read_recipe(Path(named[-1]).expanduser())
    later = [[override.lstrip("+") for override in stage] for stage in recipe.later]
    return [*stage_overrides(overrides, recipe)[0], *([override_for("then", later)] if later else [])]
