"""Read one file, in the format that its extension names."""

import gzip
import re
import zlib
from pathlib import Path, PurePath

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.csv_files import read_csv
from ablate.tasks.readers.json_files import read_json
from ablate.tasks.readers.table import ReadSettings, Table, check_size
from ablate.tasks.readers.text import decode

FORMATS = {
    **dict.fromkeys([".jsonl", ".json", ".ndjson"], "json"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\x1f\x8b": "gz"}


def extension(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, name: str, settings: ReadSettings) -> Table:
    """Read the file at `path`. Its `name`, as the user wrote it, decides the format and appears in messages."""
    if (kind := FORMATS.get(extension(name))) is None:
        raise AblateError(f"{name} is not in a known format. Save it as .jsonl, .json, .csv, .tsv, .parquet or .xlsx.")
    settings.refuse_unused(name, "subset", *(() if kind == "xlsx" else ("sheet",)))
    raw = _read_bytes(path, name)
    if (found := _SIGNATURES.get(raw[:4]) or _SIGNATURES.get(raw[:2])) not in (None, kind):
        raise AblateError(f"{name} looks like a .{found} file. Give it that extension.")
    # pyarrow and openpyxl are slow to import.
    if kind == "parquet":
        from ablate.tasks.readers.arrow import read_parquet

        return read_parquet(raw, name)
    if kind == "xlsx":
        from ablate.tasks.readers.workbook import read_workbook

        return read_workbook(raw, name, settings)
    # Old Windows programs end a file with Ctrl-Z.
    text = decode(raw, settings.file.encoding, name, settings.key("encoding")).removesuffix("\x1a")
    if kind == "json":
        return read_json(text, name, settings)
    if re.match(r'\s*(?:\[\s*)?\{\s*"', text):  # the csv module takes any text
        raise AblateError(f"{name} looks like a .jsonl file. Give it that extension.")
    return read_csv(text, name, "," if extension(name) == ".csv" else "\t", settings)


def _read_bytes(path: Path, name: str) -> bytes:
    try:
        check_size(name, size=path.stat().st_size)
        with gzip.open(path) if name.lower().endswith(".gz") else path.open("rb") as stream:
            while isinstance(stream, gzip.GzipFile) and stream.read(2**24):  # its size, before any of it is kept
                check_size(name, size=stream.tell())
            if stream.seekable():
                stream.seek(0)
            raw = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise AblateError(f"{name} cannot be read ({first_line(error)}). Check the file and its permissions.") from None
    if not raw:
        raise AblateError(f"{name} is empty.")
    if raw.startswith(b"version https://git-lfs"):
        raise AblateError(f"{name} is only a Git LFS pointer. Run git lfs pull.")
    return raw
