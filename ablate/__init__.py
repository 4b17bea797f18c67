"""Find out which part of an RL loss for language models matters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ablate.analysis.frames import load_curves, load_results

__version__ = "0.1.0"
__all__ = ["load_curves", "load_results"]


def __getattr__(name: str) -> Any:
    """They bring pandas, which no command needs."""
    if name in __all__:
        return getattr(import_module("ablate.analysis.frames"), name)
    raise AttributeError(f"module 'ablate' has no attribute {name!r}")
