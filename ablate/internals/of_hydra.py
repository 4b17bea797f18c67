"""The private names of Hydra and OmegaConf, which have no public way to compose without running, nor to do so fast."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra._internal import defaults_list
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, ListConfig, Node, _utils, base, grammar_parser
from omegaconf.basecontainer import BaseContainer

__all__ = ["BasicSweeper", "Callbacks", "Hydra", "create_config_search_path", "get_args_parser"]

_parse_interpolation = lru_cache(maxsize=1024)(grammar_parser.parse)  # OmegaConf only reads the tree that it gives
_create_interpolation_map = defaults_list._create_interpolation_map
_parsed_files: dict[tuple[str, str], tuple[bytes, ConfigResult]] = {}  # by source and name, with the bytes parsed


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


def result_of(job: JobReturn) -> Any:
    """Return what a job returned, or raise its error. Hydra's own way would first print all the overrides."""
    if job.status == JobStatus.FAILED:
        raise job._return_value
    return job.return_value


def read_files_once(source: ConfigSource) -> None:
    """Make a source read each file once, so that no later edit reaches the command. Only new bytes are parsed."""
    parse = source.load_config
    loaded: dict[str, ConfigResult] = {}

    def read(name: str) -> ConfigResult:
        if source.scheme() == "file":
            content = Path(source.path, source._normalize_file_name(name)).read_bytes()
        elif source.provider == "hydra":
            content = b""  # Hydra's own files do not change
        else:
            return parse(name)
        key = repr(source), name
        if key not in _parsed_files or _parsed_files[key][0] != content:
            _parsed_files[key] = content, parse(name)
        return _parsed_files[key][1]

    def load_config(config_path: str) -> ConfigResult:
        if config_path not in loaded:
            loaded[config_path] = read(config_path)
        return deepcopy(loaded[config_path])  # composing changes what it is given

    vars(source)["load_config"] = load_config


@contextmanager
def fast_omegaconf() -> Iterator[None]:
    """Within the block, skip the work that Hydra and OmegaConf repeat: parsing, validating copies and unread maps."""
    replacements: list[tuple[Any, str, Any]] = [
        (base, "parse", _parse_interpolation),
        (_utils, "parse", _parse_interpolation),
        (defaults_list, "_create_interpolation_map", _choices_if_referred_to),
        (DictConfig, "__deepcopy__", _copy_tree),
        (ListConfig, "__deepcopy__", _copy_tree),
    ]
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in replacements]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    try:
        yield
    finally:
        for owner, name, original in originals:
            setattr(owner, name, original)


def is_typed_by(node: Node | None, schema: Node) -> bool:
    """Return whether a config has a value of the declared type for each key, so that a merge would change nothing."""
    if node is None or type(node) is not type(schema) or node._is_missing():
        return False
    if (node._metadata.ref_type, node._metadata.optional) != (schema._metadata.ref_type, schema._metadata.optional):
        return False
    declared, given = vars(schema).get("_content"), vars(node).get("_content")
    if not isinstance(declared, dict):
        return True
    if not isinstance(given, dict) or node._metadata.object_type != schema._metadata.object_type:
        return False
    return all(is_typed_by(given.get(key), child) for key, child in declared.items())


def _choices_if_referred_to(overrides: Any, entries: list[Any], self_added: bool) -> DictConfig | None:
    """Return the chosen options of all groups. Hydra reads them only for a defaults list with a reference in it."""
    has_reference = any("${" in repr(vars(entry)) for entry in entries)
    return _create_interpolation_map(overrides, entries, self_added) if has_reference else None


def _copy_tree(node: Node, memo: dict[int, Any]) -> Node:
    return _copy_node(node, vars(node)["_parent"])  # OmegaConf's copy keeps its parent too


def _copy_node(node: Node, parent: Node | None) -> Node:
    metadata = object.__new__(type(node._metadata))
    vars(metadata).update(vars(node._metadata))
    metadata.flags = dict(metadata.flags or {})
    metadata.resolver_cache = deepcopy(metadata.resolver_cache) if metadata.resolver_cache else defaultdict(dict)

    copied = object.__new__(type(node))
    fields = vars(copied)
    fields.update(vars(node), _metadata=metadata, _parent=parent, _flags_cache=None)
    content = fields.get("_content")
    if isinstance(content, dict):
        fields["_content"] = {key: _copy_node(child, copied) for key, child in content.items()}
    elif isinstance(content, list):
        fields["_content"] = [_copy_node(child, copied) for child in content]
    elif isinstance(content, Node):  # the value of a union
        fields["_content"] = _copy_node(content, copied)
    return copied
