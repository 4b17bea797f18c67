"""The files that grow by a line at a time. A kill or a full disk can leave half of the last one."""

import json
import os
from pathlib import Path
from typing import Any

TAIL_BYTES = 8192


def whole_lines(file: Path) -> tuple[list[bytes], bool]:
    """Return the complete lines, and whether a partial line follows."""
    *lines, rest = file.read_bytes().split(b"\n") if file.exists() else [b""]
    return lines, bool(rest)


def sync(file: Path) -> int:
    """Force the file onto the disk, and count its lines."""
    with file.open("rb") as stream:
        os.fsync(stream.fileno())
    return len(whole_lines(file)[0])


def cut(file: Path, count: int) -> None:
    """Truncate the file to `count` lines, in place, so that it works on a full disk."""
    size = sum(len(line) + 1 for line in whole_lines(file)[0][:count])
    with file.open("ab") as stream:
        stream.truncate(size)


def last_rows(file: Path) -> list[dict[str, Any]]:
    """Return the last few rows, at the same cost for a file of any length."""
    try:
        with file.open("rb") as stream:
            start = stream.seek(max(stream.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            return [json.loads(line) for line in stream.read().split(b"\n")[bool(start) : -1]]
    except (OSError, ValueError):
        return []
