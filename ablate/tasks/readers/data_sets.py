"""Folders and Hub data sets, through the datasets library. It runs no code from a data set."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import datasets

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.arrow import read_arrow
from ablate.tasks.readers.file_formats import FORMATS, extension, read_file
from ablate.tasks.readers.table import Request, Table, check_size, listed


def read_data_set(source: str, name: str, request: Request) -> Table:
    request.refuse_unused(name, "sheet")
    try:
        if any(Path(source, marker).is_file() for marker in ("state.json", "dataset_dict.json")):
            return _saved(source, name, request)
        return _loaded(source, name, request)
    except AblateError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub's client, fsspec, pandas and pyarrow
        what = "cannot be opened as a data set" if Path(source).is_dir() else "does not exist here, and the Hub failed"
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error
        raise AblateError(f"{name} {what} ({first_line(cause or error)}). Check {request.key('path')}.") from None


def _saved(folder: str, name: str, request: Request) -> Table:
    request.refuse_unused(name, "subset")
    saved = datasets.load_from_disk(folder)
    if not isinstance(saved, datasets.DatasetDict):
        request.refuse_unused(name, "split")
        return _table(saved, name)
    split = request.choose_split(name, list(saved))
    return _table(saved[split], f"{name}, split {split!r}")


def _loaded(source: str, name: str, request: Request) -> Table:
    try:
        builder = datasets.load_dataset_builder(source, request.file.subset)
    except ValueError as error:
        if "Config name is missing" not in str(error) and "BuilderConfig" not in str(error):
            raise
        subsets = listed(datasets.get_dataset_config_names(source))
        cause = f"no subset {request.file.subset!r}" if request.file.subset else "several subsets"
        raise AblateError(f"{name} has {cause}. Set {request.key('subset')} to one of: {subsets}.") from None
    files = {str(split): list(urls) for split, urls in builder.config.data_files.items()}
    split = request.choose_split(name, list(files))
    if stated := (builder.info.splits or {}).get(split):
        check_size(name, size=stated.num_bytes or 0, rows=stated.num_examples or 0)
    # datasets guesses types, which makes 7 of 007 and nothing of NA. So it only finds and fetches the files, unless
    # it is needed for their format or for class names.
    if _class_names(builder.info.features) or any(FORMATS.get(extension(url)) is None for url in files[split]):
        return _table(datasets.load_dataset(source, request.file.subset, split=split), f"{name}, split {split!r}")
    paths = [Path(path) for path in datasets.DownloadManager().download(files[split])]
    check_size(name, size=sum(path.stat().st_size for path in paths))
    whole_file = replace(request, file=replace(request.file, subset=None, split=None))
    parts = [read_file(path, url, whole_file) for path, url in zip(paths, files[split], strict=True)]
    return _joined(parts, f"{name}, split {split!r}")


def _table(data_set: Any, name: str) -> Table:
    check_size(name, size=data_set.data.nbytes, rows=len(data_set))
    return read_arrow(data_set.with_format("arrow")[:], name, _class_names(data_set.features))


def _class_names(features: Any) -> dict[str, Sequence[str]]:
    return {name: kind.names for name, kind in (features or {}).items() if isinstance(kind, datasets.ClassLabel)}


def _joined(parts: Sequence[Table], name: str) -> Table:
    if any(part.labels != parts[0].labels for part in parts):
        raise AblateError(f"{name}: its files name their classes differently. Save them as one data set.")
    starts = [0, *accumulate(len(part.rows) for part in parts)]

    def place(index: int, column: str) -> str:
        part = bisect_right(starts, index) - 1
        return parts[part].place(index - starts[part], column)

    return Table(
        name,
        [row for part in parts for row in part.rows],
        place,
        parts[0].labels,
        any(part.is_spreadsheet for part in parts),
        any(part.has_semicolons for part in parts),
    )
