"""Hydra's composing is most of a finished sweep's time. This keeps one config loader from doing any of it twice."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache

from hydra.core.config_loader import ConfigLoader
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf


def cache_composition(loader: ConfigLoader) -> None:
    """Make the loader read each config file once, and compose each job once."""
    for source in loader.get_sources():
        if source.scheme() != "structured":
            source.load_config = _read_once(source.load_config)  # type: ignore[method-assign, assignment]
    loader.load_sweep_config = _composed_once(loader.load_sweep_config)  # type: ignore[method-assign, assignment]


def _read_once(read: Callable[[str], ConfigResult]) -> Callable[[str], ConfigResult]:
    first = cache(read)
    return lambda config_path: deepcopy(first(config_path))  # composing changes what it is given


def _composed_once(
    compose: Callable[[DictConfig, list[str]], DictConfig],
) -> Callable[[DictConfig, list[str]], DictConfig]:
    """Keep each composed job for one more call, since the sweeper composes it to validate it and drops it."""
    composed: dict[tuple[str, ...], DictConfig] = {}

    def once(master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        key = tuple(sweep_overrides)
        kept = composed.pop(key, None)
        if kept is None or OmegaConf.is_readonly(kept.hydra):  # a job has it: the sweep names this cell twice
            kept = composed[key] = compose(master_config, list(key))
        return kept

    return once
