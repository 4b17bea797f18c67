"""Find out which part of an RL loss for language models matters. docs/outputs.md lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ablate.system.errors import AblateError

if TYPE_CHECKING:
    from ablate.analysis.frames import (
        load_accuracy_curves,
        load_comparisons,
        load_curves,
        load_mean_curves,
        load_pass_at_k,
        load_results,
    )
    from ablate.api import compare, from_trl, run, why

__version__ = "0.1.0"
__all__ = [
    "AblateError",
    "compare",
    "from_trl",
    "load_accuracy_curves",
    "load_comparisons",
    "load_curves",
    "load_mean_curves",
    "load_pass_at_k",
    "load_results",
    "run",
    "why",
]


def __getattr__(name: str) -> Any:
    """Import a public function at its first use. They need pandas, which no command does."""
    if name in __all__:
        return getattr(import_module("ablate.analysis.frames" if name.startswith("load_") else "ablate.api"), name)
    raise AttributeError(f"module 'ablate' has no attribute {name!r}")
