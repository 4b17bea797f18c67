"""Which model a config means, exactly, and where its files are. Nothing here loads weights."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from ablate.system.errors import AblateError, first_line
from ablate.system.files import file_sha256, json_sha256
from ablate.system.progress import say
from ablate.system.rate_limits import HUB, rate_limit_explained, retry_on_rate_limit

TINY_PATH = "builtin:tiny"
# Raise this with any change to the tiny model's recipe or to the toy problems that it is warm-started on.
TINY_VERSION = 1

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_WEIGHTS = "*.safetensors"
# Those of the small files that transformers reads.
_MODEL_FILES = (
    *("config.json", "generation_config.json", ADAPTER_CONFIG, "*.safetensors.index.json", "*.model"),
    *("*token*.json", "*vocab*.json", "*vocab*.txt", "merges.txt", "tekken.json", "chat_template.j*"),
    "additional_chat_templates/*.jinja",
)


@dataclass(frozen=True)
class ModelSource:
    """A model that is pinned to one revision."""

    kind: Literal["hub", "folder", "tiny"]
    path: str
    revision: str  # a commit, a hash of the folder's content, or the recipe's version


def resolve(path: str, revision: str | None) -> ModelSource:
    """Pin a model down. With a commit as `revision` this needs no network.

    An adapter on the Hub is fetched and then taken as a folder, whose hash covers its base model too.
    """
    if path == TINY_PATH:
        return ModelSource("tiny", path, str(TINY_VERSION))
    folder = Path(path).expanduser()
    if folder.is_dir():
        return ModelSource("folder", str(folder.resolve()), _content_hash(folder))
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", path):
        raise AblateError(f"model.path={path} is no folder here, and no Hugging Face id (owner/name). Check the path.")
    if revision is None or not re.fullmatch("[0-9a-f]{40}", revision):
        revision = _commit(path, revision)
    if _cached(path, ADAPTER_CONFIG, revision):
        return resolve(str(_download_adapter(path, revision)), None)
    return ModelSource("hub", path, revision)


def holds_adapter(source: ModelSource) -> bool:
    """Return whether the model is an adapter, alone or beside its base, which must be merged before any use."""
    return source.kind == "folder" and (Path(source.path) / ADAPTER_CONFIG).is_file()


def base_of(source: ModelSource) -> ModelSource | None:
    """Return the base model of an adapter that lies alone in its folder, and None for any other model."""
    return _named_base(Path(source.path)) if holds_adapter(source) else None


def _named_base(folder: Path) -> ModelSource | None:
    """Return the model that an adapter's config names, unless a base lies beside it. transformers prefers that too."""
    if _holds_whole_model(folder):
        return None
    file = folder / ADAPTER_CONFIG
    fix = f"Set base_model_name_or_path in {file} to the folder or the id of the model that it was trained on."
    try:
        settings = json.loads(file.read_bytes())
    except ValueError as error:
        raise AblateError(f"{file} is not valid JSON: {first_line(error)}. Save the adapter again.") from error
    name = settings.get("base_model_name_or_path")
    if not name or Path(name).expanduser().resolve() == folder.resolve():
        raise AblateError(f"{folder} holds an adapter without its base model. {fix}")
    try:
        return resolve(name, settings.get("revision"))
    except AblateError as error:
        raise AblateError(f"The base model of the adapter in {folder} cannot be used. {error} {fix}") from error


def _holds_whole_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(file.name != ADAPTER_WEIGHTS for file in folder.glob(_WEIGHTS))


@cache
def _download_adapter(repo: str, commit: str) -> Path:
    with _hub_errors_explained(repo):
        patterns = [*_SMALL_FILES, _WEIGHTS]
        return _snapshot(repo, commit, patterns, is_whole=lambda folder: (folder / ADAPTER_WEIGHTS).is_file())


def _snapshot(repo: str, commit: str, patterns: list[str], is_whole: Callable[[Path], bool]) -> Path:
    """Fetch the files that match at the top of a repository, and return their folder. Offline it may not be whole."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    fetch = partial(snapshot_download, repo, revision=commit, allow_patterns=patterns, ignore_patterns="*/*")
    folder = Path(retry_on_rate_limit(fetch, HUB))  # the client's versions 1.x list the files without any retry
    if is_whole(folder):
        return folder
    try:  # if the files cannot be listed, the client hands over what it has cached and keeps the reason to itself
        HfApi().list_repo_files(repo, revision=commit)
    except HfHubHTTPError:
        raise
    except Exception:  # offline mode, or any failure of the client's HTTP library
        return folder
    return Path(fetch())


def _cached(repo: str, name: str, revision: str | None) -> Path | None:
    """Return a file of a Hub model if it is in the cache."""
    from huggingface_hub import try_to_load_from_cache

    with _hub_errors_explained(repo):
        file = try_to_load_from_cache(repo, name, revision=revision)
    return Path(file) if isinstance(file, str) else None


@cache
def download(source: ModelSource, weights: bool) -> Path:
    """Return the cached folder of a Hub model. Without `weights` it may hold only the config and the tokenizer."""
    from huggingface_hub import hf_hub_download

    def is_whole(folder: Path) -> bool:
        return has_weights(source) if weights else any(folder.glob("*token*"))

    with _hub_errors_explained(source.path):
        has_config = _cached(source.path, "config.json", source.revision)
        if not (has_weights(source) if weights else has_config):
            say(f"Fetching the {'weights' if weights else 'tokenizer'} of {source.path}.")
        # A gated model lists its files to anyone, so ask for one before starting on many.
        hf_hub_download(source.path, "config.json", revision=source.revision)
        patterns = [*_SMALL_FILES, _WEIGHTS] if weights else _SMALL_FILES
        folder = _snapshot(source.path, source.revision, patterns, is_whole)
    if (folder / ADAPTER_CONFIG).is_file():  # a commit was given, so `resolve` did not ask the Hub
        raise AblateError(f"{source.path} turns out to hold an adapter. Run the command again, and it is merged.")
    if weights and not has_weights(source):  # offline, the client hands over whatever part it has cached
        raise AblateError(
            f"The weights of {source.path} are not in the cache and could not be fetched. "
            "Go online, with HF_HUB_OFFLINE unset, and check that the model has safetensors weights."
        )
    return folder


def small_files(source: ModelSource) -> Path:
    """Return the folder with the config and the tokenizer of a model from a folder or from the Hub."""
    if source.kind == "folder":
        return Path(source.path)
    if has_weights(source) and (config := _cached(source.path, "config.json", source.revision)):
        return config.parent  # the small files came with the weights, so a finished sweep asks the Hub nothing
    return download(source, weights=False)


def read_settings(file: Path) -> dict[str, Any]:
    """Return the content of one of a model's JSON files, or nothing if the model lacks it."""
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError as error:
        raise AblateError(f"{file} is no valid JSON: {first_line(error)}. Save the model again.") from error


def has_weights(source: ModelSource) -> bool:
    """Return whether all shards of the model's weights are on this machine."""
    if source.kind != "hub":
        base = base_of(source)
        return base is None or has_weights(base)
    if not (config := _cached(source.path, "config.json", source.revision)):
        return False
    folder = config.parent
    if (index := folder / "model.safetensors.index.json").is_file():
        return all((folder / shard).is_file() for shard in set(json.loads(index.read_bytes())["weight_map"].values()))
    return any(folder.glob(_WEIGHTS))


@cache
def check_access(source: ModelSource) -> None:
    """Raise now if the weights cannot be fetched later. The small files may have come with an earlier token."""
    if base := base_of(source):
        check_access(base)
    elif not has_weights(source):
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

        with _hub_errors_explained(source.path):
            try:
                url = hf_hub_url(source.path, "config.json", revision=source.revision)
                retry_on_rate_limit(partial(get_hf_file_metadata, url), HUB)
            except (HfHubHTTPError, AblateError):
                raise
            except Exception as error:  # offline mode, or any failure of the client's HTTP library
                raise LocalEntryNotFoundError(str(error)) from error


@cache
def _commit(repo: str, revision: str | None) -> str:
    """Return a revision's commit. The cached one wins, so that an edit to a model card does not make new cells."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    def fetch(name: str) -> Path:
        with rate_limit_explained(HUB):  # here already, or it would pass for a missing adapter
            return Path(hf_hub_download(repo, name, revision=revision))

    if cached := _cached(repo, "config.json", revision) or _cached(repo, ADAPTER_CONFIG, revision):
        return cached.parent.name
    with _hub_errors_explained(repo):
        with suppress(HfHubHTTPError, LocalEntryNotFoundError):  # most models are no adapter
            return fetch(ADAPTER_CONFIG).parent.name
        return fetch("config.json").parent.name


def _content_hash(folder: Path) -> str:
    """Return the revision of a local model. That of an adapter covers its base model too."""
    hashes = model_file_hashes(folder)
    if ADAPTER_CONFIG not in hashes:
        return json_sha256(hashes)
    base = _named_base(folder)
    return json_sha256({"adapter": hashes, "merged_into": base and base.revision})


def model_file_hashes(folder: Path) -> dict[str, str]:
    """Return the hash of each file that makes up a local model, by its path in the folder."""
    has_adapter = (folder / ADAPTER_CONFIG).is_file()
    if has_adapter != (folder / ADAPTER_WEIGHTS).is_file():
        raise AblateError(
            f"{folder} holds part of an adapter: it needs both {ADAPTER_CONFIG} and {ADAPTER_WEIGHTS}. "
            "Save the adapter again with PEFT's save_pretrained, or remove its files."
        )
    if not (has_adapter or _holds_whole_model(folder)):
        raise AblateError(
            f"{folder} holds no model: it needs config.json and {_WEIGHTS}. "
            "Point model.path at a folder written by the save_pretrained of transformers or PEFT."
        )
    files = {file for pattern in (*_MODEL_FILES, _WEIGHTS) for file in folder.glob(pattern)}
    return {str(file.relative_to(folder)): _file_hash(file.resolve(), _stamp(file)) for file in files}


def check_unchanged(source: ModelSource) -> None:
    """Raise if a local model's files are no longer those that were hashed."""
    if source.kind == "folder" and source.revision != _content_hash(Path(source.path)):
        raise AblateError(
            f"The files of {source.path} have changed since the sweep began, so this cell would be of another model. "
            "Restore them, or run the command again to start new cells for the new model."
        )


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _file_hash(file: Path, stamp: tuple[int, ...]) -> str:
    """Hash a file once for as long as it stays the same. Weights take seconds."""
    return file_sha256(file)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Show the client's waits at a rate limit, which take minutes, but not its dozen lines of retries when offline."""
    return record.levelno >= logging.ERROR or record.getMessage().startswith("Rate limited")


@contextmanager
def _hub_errors_explained(repo: str) -> Iterator[None]:
    from huggingface_hub import errors

    logging.getLogger("huggingface_hub.utils._http").addFilter(_is_worth_showing)
    log_in = "run `hf auth login` or set HF_TOKEN"
    try:
        with rate_limit_explained(HUB):
            yield
    except errors.GatedRepoError as error:
        raise AblateError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, then {log_in}."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise AblateError(
            f"There is no model {repo}, neither as a folder nor on Hugging Face. "
            f"Check model.path; for a private model, {log_in}."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise AblateError(f"{repo} has no such revision. Check model.revision, or give null.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise AblateError(
            f"{repo} has no config.json at that revision. Check model.path and model.revision. "
            "For an adapter, give a branch, a tag or null as model.revision."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError):
            problem = f"Hugging Face refused it (HTTP {cause.response.status_code}). Check the name and your access"
            problem += f" (for a gated model, accept its licence and {log_in})"
        else:
            problem = f"Hugging Face cannot be reached ({first_line(cause)}). Go online, with HF_HUB_OFFLINE unset"
        raise AblateError(
            f"{repo} is not in the cache, and {problem}, or give a local copy as model.path. "
            "`python -m ablate download` fetches it ahead, and model=tiny needs no download."
        ) from error
