"""Read folders and Hub data sets through the datasets library, which runs no code from a data set."""

from dataclasses import replace
from pathlib import Path

import datasets

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.arrow import read_arrow
from ablate.tasks.readers.files import FORMATS, extension, read_file
from ablate.tasks.readers.table import ReadSettings, Table, check_size
from ablate.tasks.readers.values import listed


def read_data_set(source: str, name: str, settings: ReadSettings) -> Table:
    settings.refuse_unused(name, "sheet")
    try:
        if any(Path(source, marker).is_file() for marker in ("state.json", "dataset_dict.json")):
            return _load_from_disk(source, name, settings)
        return replace(_load_dataset(source, name, settings), is_one_split=True)
    except AblateError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub's client, fsspec, pandas and pyarrow
        what = "cannot be opened as a data set" if Path(source).is_dir() else "does not exist here, and the Hub failed"
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error
        raise AblateError(f"{name} {what} ({first_line(cause or error)}). Check {settings.key('path')}.") from None


def _load_from_disk(folder: str, name: str, settings: ReadSettings) -> Table:
    settings.refuse_unused(name, "subset")
    saved = datasets.load_from_disk(folder).with_format("arrow")
    if not isinstance(saved, datasets.DatasetDict):
        return read_arrow(saved[:], name)
    split = settings.choose_split(name, list(saved))
    return replace(read_arrow(saved[split][:], f"{name}, split {split!r}"), is_one_split=True)


def _load_dataset(source: str, name: str, settings: ReadSettings) -> Table:
    subset = settings.file.subset
    try:
        builder = datasets.load_dataset_builder(source, subset)
    except ValueError as error:
        if "Config name is missing" not in str(error) and "BuilderConfig" not in str(error):
            raise
        subsets = listed(datasets.get_dataset_config_names(source))
        cause = f"no subset {subset!r}" if subset else "several subsets"
        raise AblateError(f"{name} has {cause}. Set {settings.key('subset')} to one of: {subsets}.") from None
    files = {str(split): list(urls) for split, urls in builder.config.data_files.items()}
    split = settings.choose_split(name, list(files))
    name = f"{name}, split {split!r}"
    if stated := (builder.info.splits or {}).get(split):
        check_size(name, size=stated.num_bytes or 0, rows=stated.num_examples or 0)
    # datasets infers types, which turns 007 into 7 and NA into a missing value. So it only finds and fetches the
    # files, unless it is needed for their format or for class names.
    has_classes = any(isinstance(kind, datasets.ClassLabel) for kind in (builder.info.features or {}).values())
    if has_classes or any(extension(url) not in FORMATS for url in files[split]):
        return read_arrow(datasets.load_dataset(source, subset, split=split).with_format("arrow")[:], name)
    paths = [Path(path) for path in datasets.DownloadManager().download(files[split])]
    check_size(name, size=sum(path.stat().st_size for path in paths))
    whole_file = replace(settings, file=replace(settings.file, subset=None, split=None))
    shards = [read_file(path, url, whole_file) for path, url in zip(paths, files[split], strict=True)]
    if any(shard.class_names != shards[0].class_names for shard in shards):
        raise AblateError(f"{name}: its files name their classes differently. Save them as one data set.")
    rows = [row for shard in shards for row in shard.rows]
    return replace(shards[0], name=name, rows=rows, has_semicolons=any(shard.has_semicolons for shard in shards))
