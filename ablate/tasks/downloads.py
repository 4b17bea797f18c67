"""Public data files: pinned by commit, checked by hash, and cached."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ablate.system.errors import AblateError
from ablate.system.files import file_sha256
from ablate.system.paths import cache_dir
from ablate.system.progress import warn
from ablate.system.rate_limits import Service, retry_on_rate_limit

PUBLIC_ROOT = "https://raw.githubusercontent.com"
ATTEMPTS = 3


@dataclass(frozen=True)
class PublicFile:
    """A file on GitHub, with the hash that its content must have."""

    path: str  # owner/repository/commit/path
    sha256: str


def fetch(file: PublicFile, root: str = PUBLIC_ROOT) -> Path:
    """Return the file's local path: under ABLATE_DATA_MIRROR if that is set, or else downloaded into the cache."""
    url = f"{root}/{file.path}"
    if mirror := os.environ.get("ABLATE_DATA_MIRROR"):
        path = Path(mirror).expanduser() / file.path
        if not path.is_file():
            raise AblateError(f"{path} is missing. Copy it there from {url}, or unset ABLATE_DATA_MIRROR.")
        if file_sha256(path) != file.sha256:
            raise AblateError(f"{path} is damaged or altered: its SHA-256 is wrong. Copy it again from {url}.")
        return path

    import pooch  # slow to import, and most commands never get here
    from requests.exceptions import ChunkedEncodingError, ContentDecodingError

    pooch.get_logger().setLevel(logging.WARNING)
    path = cache_dir() / "data" / file.path
    path.parent.mkdir(parents=True, exist_ok=True)
    elsewhere = f"set ABLATE_DATA_MIRROR to a folder that holds {file.path}"
    retrieve = partial(pooch.retrieve, url, f"sha256:{file.sha256}", fname=path.name, path=path.parent)
    for _ in range(ATTEMPTS):
        try:  # pooch checks a cached file too, and moves a download into place only if its hash is right
            return Path(retry_on_rate_limit(retrieve, Service(name="GitHub", fix=elsewhere)))
        except (ChunkedEncodingError, ContentDecodingError):
            warn(f"the download of {url} broke off, and has been discarded.")
        except OSError as error:
            raise AblateError(
                f"Cannot download {url} ({type(error).__name__}). Connect to the internet, or {elsewhere}."
            ) from error
        except ValueError:
            warn(f"the download of {url} has the wrong SHA-256, and has been discarded.")
    raise AblateError(f"{url} arrived damaged {ATTEMPTS} times. Check for a proxy that alters files, or {elsewhere}.")
