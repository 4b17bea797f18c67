"""The private names of Hydra and OmegaConf, which have no public way to compose a sweep without running it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins import basic_sweeper
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from omegaconf.basecontainer import BaseContainer

__all__ = ["Callbacks", "Hydra", "basic_sweeper", "create_config_search_path", "get_args_parser", "own_singletons"]


@contextmanager
def own_singletons() -> Iterator[None]:
    """Give the block its own set of Hydra's singletons and of OmegaConf's resolvers."""
    # Hydra must scan its plugins only once in a process, so these two are shared.
    shared = {kind: kind.instance() for kind in (Plugins, SourcesRegistry)}
    singletons, resolvers = Singleton._instances, BaseContainer._resolvers
    Singleton._instances, BaseContainer._resolvers = shared, dict(resolvers)  # type: ignore[assignment]
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers = singletons, resolvers
