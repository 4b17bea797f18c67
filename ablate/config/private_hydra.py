"""Hydra without `@hydra.main`: it reads no sys.argv, never exits, and leaves the process's own Hydra as it was."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from ablate.config.hydra_errors import reworded
from ablate.config.loading import register
from ablate.internals.of_hydra import Hydra, create_config_search_path, own_singletons
from ablate.system import paths
from ablate.system.errors import AblateError


class Arguments(Namespace):
    """The arguments that say which cells a sweep has."""

    overrides: list[str]
    config_dir: str | None
    config_name: str
    config_path: str

    @staticmethod
    def add_to(parser: ArgumentParser) -> ArgumentParser:
        """Add them to a parser, under Hydra's own flags."""
        parser.add_argument("overrides", nargs="*", help="key=value or key=a,b, as `python -m ablate --help` lists")
        parser.add_argument("--multirun", "-m", action="store_true", help="has no effect: several values always count")
        parser.add_argument("--config-dir", "-cd", help="a folder with config groups of your own")
        parser.add_argument("--config-name", "-cn", default="config", help="the primary config")
        parser.add_argument("--config-path", "-cp", default=str(paths.CONF), help="the folder of the primary config")
        return parser


@contextmanager
def private_hydra(arguments: Arguments) -> Iterator[Hydra]:
    """Yield a Hydra with ablate's configs. Its errors leave the block reworded as ours.

    Hydra keeps its state in singletons, which the caller may be using too, so the block gets a set of its own.
    """
    Plugins.instance()  # they add to the config store as they are scanned
    stored = ConfigStore.instance().repo
    try:
        with own_singletons():
            ConfigStore.instance().repo = deepcopy(stored)
            version.setbase("1.3")
            register()
            search_path = create_config_search_path(str(Path(arguments.config_path).resolve()))
            if arguments.config_dir:
                if not (folder := Path(arguments.config_dir).resolve()).is_dir():
                    raise AblateError(f"--config-dir names {folder}, which is no folder. Check the path.")
                search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
            yield Hydra.create_main_hydra2("ablate", search_path)
    except Exception as error:
        raise reworded(error)  # noqa: B904  # it is the error itself, or has it as its cause
