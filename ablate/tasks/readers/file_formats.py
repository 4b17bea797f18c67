"""One file, read in the format that its extension names."""

import gzip
import re
import zlib
from pathlib import Path, PurePath

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.delimited import read_delimited
from ablate.tasks.readers.json_layouts import read_json
from ablate.tasks.readers.table import Request, Table, check_size
from ablate.tasks.readers.text import decode, unix_lines

FORMATS = {
    **dict.fromkeys([".jsonl", ".json", ".ndjson"], "json"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\x1f\x8b": "gz", b"\xd0\xcf\x11\xe0": "xls"}
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def extension(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, name: str, request: Request) -> Table:
    if (expected := FORMATS.get(extension(name))) is None:
        raise AblateError(f"{name} is not in a known format. Save it as .jsonl, .json, .csv, .tsv, .parquet or .xlsx.")
    request.refuse_unused(name, "subset", *["sheet"] * (expected != "xlsx"), *["split"] * (expected != "json"))
    raw = _bytes(path, name)
    found = next((kind for signature, kind in _SIGNATURES.items() if raw.startswith(signature)), None)
    if found == "xls":
        raise AblateError(f"{name} is an old .xls workbook or has a password. Save it as .xlsx without one.")
    if found not in (None, expected):
        raise AblateError(f"{name} looks like a .{found} file. Give it that extension.")
    # pyarrow and openpyxl are slow to import.
    if expected == "parquet":
        from ablate.tasks.readers.arrow import read_parquet

        return read_parquet(raw, name)
    if expected == "xlsx":
        from ablate.tasks.readers.workbook import read_workbook

        return read_workbook(raw, name, request)
    # Old Windows programs end a file with Ctrl-Z.
    text = unix_lines(decode(raw, request.file.encoding, name, request.key("encoding"))).removesuffix("\x1a")
    if expected == "json":
        if re.match(r"\s*[^\s\[{]", text):
            raise AblateError(
                f"{name} does not begin with {{ or [. Remove what stands before the JSON, or name a table .csv."
            )
        return read_json(text, name, request)
    if _JSON_START.match(text):
        raise AblateError(f"{name} looks like a .jsonl file. Give it that extension.")
    return read_delimited(text, name, "," if extension(name) == ".csv" else "\t", request)


def _bytes(path: Path, name: str) -> bytes:
    try:
        check_size(name, size=path.stat().st_size)
        if name.lower().endswith(".gz"):
            unpacked = bytearray()
            with gzip.open(path) as stream:
                while chunk := stream.read(2**24):
                    unpacked += chunk
                    check_size(name, size=len(unpacked))
            raw = bytes(unpacked)
        else:
            raw = path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise AblateError(f"{name} cannot be read ({first_line(error)}). Check the file and its permissions.") from None
    if not raw:
        raise AblateError(f"{name} is empty.")
    if raw.startswith(b"version https://git-lfs"):
        raise AblateError(f"{name} is only a Git LFS pointer. Run git lfs pull.")
    return raw
