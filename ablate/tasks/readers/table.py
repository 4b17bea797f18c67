"""What the reader of each format is given, and what it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ablate.config.schema import FileConfig
from ablate.system.errors import AblateError

# Everything is held in memory, where it takes several times its size on disk.
MAX_BYTES = 2 * 10**9
MAX_ROWS = 2_000_000

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    file: FileConfig
    section: str
    needs_gold: bool

    def key(self, setting: str) -> str:
        return f"{self.section}.{setting}"

    @property
    def usual_split(self) -> str:
        return "train" if self.section == "data" else "test"

    def choose_split(self, name: str, splits: Collection[str]) -> str:
        wanted, other = self.file.split or self.usual_split, "test" if self.section == "data" else "train"
        if wanted in splits:
            return wanted
        # Evaluating on `train`, or training on `test`, has to be asked for.
        if self.file.split is None and len(splits) == 1 and other not in splits:
            return next(iter(splits))
        raise AblateError(f"{name} has no split {wanted!r}. Set {self.key('split')} to one of: {listed(splits)}.")

    def refuse_unused(self, name: str, *settings: str) -> None:
        """A setting that selects problems is never ignored: the run would use others than the user thinks."""
        for setting in settings:
            if getattr(self.file, setting) is not None:
                raise AblateError(f"{name} has no {setting}s. Remove {self.key(setting)}.")


@dataclass(frozen=True)
class Table:
    name: str
    rows: Sequence[Row]  # none is empty, but they may lack keys
    place: Callable[[int, str], str]  # (index in `rows`, column) → the file and the row as the user sees them
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the class names of each ClassLabel column
    is_spreadsheet: bool = False  # so its numbers may be written in any locale
    has_semicolons: bool = False  # as in locales with a decimal comma


class CellError(Exception):
    """The cause and the fix. Whoever knows the row adds the place."""


def check_size(name: str, *, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise AblateError(f"{name} holds more than the limit of {MAX_BYTES / 1e9:g} GB. Save a part of it.")
    if rows > MAX_ROWS:
        raise AblateError(f"{name} has more than the limit of {MAX_ROWS:,} rows. Save a part of it.")


def listed(names: Collection[str]) -> str:
    shown = [name if len(name) <= 40 else f"{name[:40]}…" for name in list(names)[:12]]
    return ", ".join(shown + ["…"] * (len(names) > 12))


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")
