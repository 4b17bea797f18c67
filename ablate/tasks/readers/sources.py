"""Whether a path is a file, a folder, a function or a data set on the Hub."""

import os
import re
from pathlib import Path

from ablate.system.errors import AblateError
from ablate.tasks.readers.file_formats import FORMATS, extension, read_file
from ablate.tasks.readers.generated import generator_at, read_generated
from ablate.tasks.readers.table import Request, Table

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OTHER_EXTENSIONS = (".xls", ".ods", ".arrow", ".zip", ".zst", ".py")


def read_table(request: Request) -> Table:
    if not (name := request.file.path):
        raise AblateError(f"Set {request.key('path')} to a file, a folder or a data set on the Hub.")
    if code := generator_at(name, request.key("path")):
        return read_generated(code, name, request)
    # Unlike Path's methods, these do not raise on an unknown ~user or a folder that may not be listed.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    exists = os.path.exists(path)  # noqa: PTH110
    if exists and not path.is_dir():
        return read_file(path, name, request)
    if not exists and not _is_hub_name(name):
        raise AblateError(
            f"{name} does not exist (looked for {path.absolute()}). Correct {request.key('path')}. "
            "A data set on the Hub is written owner/name."
        )
    from ablate.tasks.readers.data_sets import read_data_set  # datasets is slow to import

    # Absolute, or load_dataset would take a folder named `json` for its loader of that name.
    return read_data_set(str(path.absolute()) if exists else name, name, request)


def _is_hub_name(name: str) -> bool:
    if name.startswith("hf://"):
        return True
    looks_like_file = extension(name) in (*FORMATS, *_OTHER_EXTENSIONS)
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_file and not Path(name).parent.is_dir()
