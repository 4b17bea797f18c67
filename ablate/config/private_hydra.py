"""The Hydra that every command uses. It reads no sys.argv, never exits, and leaves the process's own as it was."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path

from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from ablate.config.hydra_errors import reworded
from ablate.config.loading import model_files, read_yaml, schema
from ablate.internals.of_hydra import Hydra, create_config_search_path, fast_omegaconf, own_singletons, read_files_once
from ablate.system import paths
from ablate.system.errors import AblateError


class Arguments(Namespace):
    """The arguments that say which cells a command has."""

    overrides: list[str]
    config_dir: str | None = None
    config_name = "config"
    config_path = str(paths.CONF)

    @staticmethod
    def add_to(parser: ArgumentParser) -> ArgumentParser:
        """Add them to a parser, under Hydra's own flags."""
        parser.add_argument("overrides", nargs="*", help="key=value or key=a,b, as `python -m ablate --help` lists")
        parser.add_argument("--multirun", "-m", action="store_true", help="has no effect: several values always count")
        parser.add_argument("--config-dir", "-cd", help="a folder with config groups of your own")
        parser.add_argument("--config-name", "-cn", help="the primary config")
        parser.add_argument("--config-path", "-cp", help="the folder of the primary config")
        return parser


@contextmanager
def private_hydra(arguments: Arguments) -> Iterator[Hydra]:
    """Yield a Hydra with ablate's configs. Its errors leave the block reworded as ours.

    Hydra keeps its state in singletons, which the caller may be using too, so the block gets a set of its own.
    """
    Plugins.instance()  # they add to the config store as they are scanned
    stored = ConfigStore.instance().repo
    model_files.cache_clear()
    try:
        with own_singletons(), fast_omegaconf():
            version.setbase("1.3")
            ConfigStore.instance().repo = deepcopy(stored)
            _store_configs(ConfigStore.instance())
            _register_resolvers()
            primary = arguments.config_path
            search_path = create_config_search_path(primary if "://" in primary else str(Path(primary).resolve()))
            if arguments.config_dir:
                folder = Path(os.path.abspath(arguments.config_dir))  # noqa: PTH100  # the recorded command keeps a link
                if not folder.is_dir():
                    raise AblateError(f"--config-dir names {folder}, which is no folder. Check the path.")
                search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
            hydra = Hydra.create_main_hydra2("ablate", search_path)
            for source in hydra.config_loader.get_sources():
                if source.scheme() != "structured":
                    read_files_once(source)
            yield hydra
    except Exception as error:
        raise reworded(error)  # noqa: B904  # it is the error itself, or has it as its cause


def _store_configs(store: ConfigStore) -> None:
    """Offer Hydra the schema, and sweeps/ as the group `sweep`. `store.store` would build each tree anew."""
    # Hydra copies the whole store for each look at a group, 85 times for --help. It only reads it, and loading copies.
    vars(store)["__deepcopy__"] = lambda _: store
    store.repo["schema.yaml"] = ConfigNode(name="schema.yaml", node=schema(), group=None, package=None, provider=None)
    sweeps = store.repo.setdefault("sweep", {})
    for file in paths.SWEEPS.glob("*.yaml"):
        node = _sweep_config(file, file.read_bytes())
        sweeps[file.name] = ConfigNode(name=file.name, node=node, group="sweep", package="_global_", provider=None)


@cache
def _sweep_config(file: Path, content: bytes) -> DictConfig:
    """Return the config of a sweep's file. With `content` in the cache's key, an edited file is read again."""
    return OmegaConf.create(read_yaml(file))


def _register_resolvers() -> None:
    """Offer OmegaConf the functions that conf/ uses."""
    resolvers = {
        "family": lambda source: "sft" if source == "solutions" else "rl",
        "lora_or_full": lambda kind, lora, full: full if kind == "full" else lora,
        "by_optimizer": lambda name, adamw, sgd, muon: {"sgd": sgd, "muon": muon}.get(name, adamw),
        "expanduser": lambda path: str(Path(path).expanduser()),
        "unless_set": lambda usual, *others: None if any(others) else usual,
        "gpus_in": gpus_in,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)  # type: ignore[arg-type]


def gpus_in(gres: str | None) -> int:
    """Return the GPUs that Slurm's generic resources ask for, as in "gpu:a100:2,scratch:10"."""
    asked = [resource.removeprefix("gres/").split(":") for resource in (gres or "").split(",")]
    return sum(int(parts[-1]) if parts[-1].isdecimal() else 1 for parts in asked if parts[0] == "gpu")
