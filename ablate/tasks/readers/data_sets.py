"""Read folders and Hub data sets through the datasets library, which runs no code from a data set.

The library needs the Hub to find a data set's files, even cached ones. So ablate notes which they were.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import datasets

from ablate.system.errors import AblateError, first_line
from ablate.system.files import json_sha256, write_json
from ablate.system.paths import cache_dir
from ablate.system.progress import warn
from ablate.system.rate_limits import HUB, RateLimitError, retry_on_rate_limit
from ablate.tasks.readers.arrow import read_arrow
from ablate.tasks.readers.files import FORMATS, extension, read_file
from ablate.tasks.readers.table import ReadSettings, Table, check_size
from ablate.tasks.readers.values import listed


@dataclass(frozen=True)
class _Split:
    """The files of one split, on this machine."""

    name: str
    paths: list[str]
    urls: list[str] | None  # of the original files. None if `paths` are Arrow files, which datasets has made of them
    is_own: bool = True  # False if the data set has one part, with a name such as `data`


def read_data_set(source: str, name: str, settings: ReadSettings) -> Table:
    settings.refuse_unused(name, "sheet")
    try:
        if any(Path(source, marker).is_file() for marker in ("state.json", "dataset_dict.json")):
            return _load_from_disk(source, name, settings)
        split = (_find_split if Path(source).is_dir() else _fetch_split)(source, name, settings)
        return replace(_read_split(split, settings), is_one_split=split.is_own)
    except AblateError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub's client, fsspec, pandas and pyarrow
        inner = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        cause, check = first_line(inner or error), f"Check {settings.key('path')}."
        if Path(source).is_dir():
            raise AblateError(f"{name} cannot be opened as a data set ({cause}). {check}") from None
        raise AblateError(
            f"{name} does not exist here, and the Hub failed ({cause}). {check} To work offline, first run "
            "`python -m ablate download` with the same settings."
        ) from None


def _load_from_disk(folder: str, name: str, settings: ReadSettings) -> Table:
    settings.refuse_unused(name, "subset")
    saved = datasets.load_from_disk(folder).with_format("arrow")
    if not isinstance(saved, datasets.DatasetDict):
        return read_arrow(saved[:], name)
    split = settings.choose_split(name, list(saved))
    return replace(read_arrow(saved[split][:], f"{name}, split {split!r}"), is_one_split=settings.is_own_split(split))


def _fetch_split(source: str, name: str, settings: ReadSettings) -> _Split:
    """Return the split as the Hub has it now or, without the Hub, as it was last fetched."""
    note = cache_dir() / "data_sets" / f"{json_sha256([source, settings.file.subset, settings.split])[:16]}.json"
    earlier = None
    with suppress(OSError, ValueError, TypeError):
        noted = _Split(**json.loads(note.read_bytes()))
        earlier = noted if all(Path(path).is_file() for path in noted.paths) else None
    if earlier and datasets.config.HF_HUB_OFFLINE:
        return earlier
    try:  # the library asks for a data set's commit and for its files' paths without any retry
        split = retry_on_rate_limit(partial(_find_split, source, name, settings), HUB)
    except Exception as error:
        if not earlier or (isinstance(error, AblateError) and not isinstance(error, RateLimitError)):
            raise
        warn(f"the Hub failed for {name} ({first_line(error)}), so the copy that was fetched earlier is used.")
        return earlier
    if split != earlier:
        write_json(note, asdict(split))
    return split


def _find_split(source: str, name: str, settings: ReadSettings) -> _Split:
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
    name, is_own = f"{name}, split {split!r}", settings.is_own_split(split)
    if stated := (builder.info.splits or {}).get(split):
        check_size(name, size=stated.num_bytes or 0, rows=stated.num_examples or 0)
    # datasets infers types, which turns 007 into 7 and NA into a missing value. So it only finds and fetches the
    # files, unless it is needed for their format or for class names.
    has_classes = any(isinstance(kind, datasets.ClassLabel) for kind in (builder.info.features or {}).values())
    if has_classes or any(extension(url) not in FORMATS for url in files[split]):
        prepared = datasets.load_dataset(source, subset, split=split, keep_in_memory=False)
        return _Split(name, [each["filename"] for each in prepared.cache_files], None, is_own)
    return _Split(name, list(map(str, datasets.DownloadManager().download(files[split]))), files[split], is_own)


def _read_split(split: _Split, settings: ReadSettings) -> Table:
    name, paths = split.name, list(map(Path, split.paths))
    if split.urls is None:
        joined = datasets.concatenate_datasets(list(map(datasets.Dataset.from_file, split.paths)))
        return read_arrow(joined.with_format("arrow")[:], name)
    check_size(name, size=sum(path.stat().st_size for path in paths))
    whole_file = replace(settings, file=replace(settings.file, subset=None, split=None))
    shards = [read_file(path, url, whole_file) for path, url in zip(paths, split.urls, strict=True)]
    if any(shard.class_names != shards[0].class_names for shard in shards):
        raise AblateError(f"{name}: its files name their classes differently. Save them as one data set.")
    rows = [row for shard in shards for row in shard.rows]
    return replace(shards[0], name=name, rows=rows, has_semicolons=any(shard.has_semicolons for shard in shards))
