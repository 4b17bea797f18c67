"""Where the configs and the cache lie."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ and sweeps/ inside the package. A checkout has them beside it.
_ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


def cache_dir() -> Path:
    """Return the folder that holds downloaded data sets and the tiny model."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "ablate"
    return Path(os.environ.get("ABLATE_CACHE") or default).expanduser().resolve()
