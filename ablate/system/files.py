"""Reading and writing files so that a kill never leaves half of one under its final name."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ablate.system.claims import check_owner

_UMASK = os.umask(0o022)  # it can only be read by setting it
os.umask(_UMASK)

CHECKSUM = "SHA256SUMS"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or a folder. It becomes `path` once the block succeeds."""
    check_owner(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        for file in [each for each in draft.rglob("*") if each.is_file()] if draft.is_dir() else [draft]:
            file.chmod(0o666 & ~_UMASK)  # safetensors writes for the owner alone, which breaks a shared folder
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        check_owner(path)
        draft.replace(path)
        _sync_folder(path.parent)
    except Exception as error:
        # safetensors reports the system's errors as text, and a failed write names no file.
        code = re.search(r"\(os error (\d+)\)", str(error))
        if number := int(code[1]) if code else isinstance(error, OSError) and not error.filename and error.errno:
            raise OSError(number, os.strerror(number), str(path)) from error
        raise
    finally:
        _remove(draft)


def remove(path: Path) -> None:
    check_owner(path)
    _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Remove the half-written files of killed processes. No other process may be writing in the folder."""
    for pattern in (".*.part", "*/.*.part", "*/.tmp*"):  # the last are safetensors' own
        for draft in list(folder.glob(pattern)):
            remove(draft)


def atomic_copy(source: Path, target: Path) -> None:
    remove(target)
    with atomic_write(target) as draft:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)


def _sync_folder(folder: Path) -> None:
    """Flush a folder, so that a power cut cannot undo a renaming that later work has relied on."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems cannot
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, _lines(rows))


def append_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    check_owner(path)
    with path.open("a", encoding="utf-8") as stream:
        stream.write(_lines(rows))


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    # Not splitlines(): it also splits on characters that may stand inside a JSON string.
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def write_checksum(file: Path) -> None:
    """Write the file's checksum beside it, as `sha256sum` does."""
    (file.parent / CHECKSUM).write_text(checksum_line(file))


def checksum_line(file: Path) -> str:
    return f"{file_sha256(file)}  {file.name}\n"


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    """Return a hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)
