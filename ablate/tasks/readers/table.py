"""The reader of each format is given `ReadSettings`, and returns a `Table` of rows."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ablate.config.schema import FileConfig
from ablate.system.errors import AblateError
from ablate.tasks.readers.values import CellError, listed, lost_command_in, parse_nested, quoted

# Everything is held in memory, where it takes several times its size on disk.
MAX_BYTES = 2 * 10**9
MAX_ROWS = 2_000_000

T = TypeVar("T")

_TRAINING_NAME = re.compile(r"train")
_HELD_OUT_NAME = re.compile(r"(?<![a-z])(?:test|val(?:id|(?![a-z]))|dev(?:el|(?![a-z]))|eval|h[eo]ld)")


@dataclass(frozen=True)
class ReadSettings:
    """The arguments of `read_problems`, which are passed on to the reader of each format."""

    file: FileConfig
    section: str
    needs_gold: bool
    has_whole_chats: bool = False  # with `data.turns=all`

    def key(self, setting: str) -> str:
        """Return a setting's full name in the config, such as `data.encoding`."""
        return f"{self.section}.{setting}"

    @property
    def verifier_key(self) -> str:
        return "reward.verifier" if self.section == "data" else self.key("verifier")

    @property
    def split(self) -> str:
        return self.file.split or ("train" if self.section == "data" else "test")

    def choose_split(self, name: str, splits: Collection[str]) -> str:
        """Return the split that was asked for, or else the only one, unless that is meant for the opposite use."""
        if self.split in splits:
            return self.split
        # A sole part with a name such as `data` is no split, and its rows may have a column of splits.
        if self.may_take_only_split(splits) and (self.file.split is None or not use_of_split(next(iter(splits)))):
            return next(iter(splits))
        raise AblateError(f"{name} has no split {self.split!r}. Set {self.key('split')} to one of: {listed(splits)}.")

    def may_take_only_split(self, splits: Collection[str]) -> bool:
        """Return whether there is just one split, whose name does not reserve it for the opposite use."""
        use = "training" if self.section == "data" else "testing"
        return len(splits) == 1 and use_of_split(next(iter(splits))) in (None, use)

    def is_own_split(self, chosen: str) -> bool:
        """Return whether the part that `choose_split` chose is a split, and not just a name for all the rows."""
        return chosen == self.split or use_of_split(chosen) is not None

    def ignoring(self, columns: Sequence["Column"]) -> str:
        """Return the setting that would ignore these columns too, for a message."""
        names = [*self.file.ignore_columns, *map(str, columns)]
        written = [name if re.fullmatch(r"[\w. -]+", name, re.ASCII) else f'"{name}"' for name in names]
        return f"'{self.key('ignore_columns')}=[{','.join(written)}]'"

    def refuse_unused(self, name: str, *settings: str) -> None:
        """Refuse settings that cannot apply to this source. Ignoring one would use problems that were not meant."""
        for setting in settings:
            if getattr(self.file, setting) is not None:
                raise AblateError(f"{name} has no {setting}s. Remove {self.key(setting)}.")


class RowError(AblateError):
    """One row cannot become a problem. With `bad_rows=skip` the others still do."""


class Column(tuple[str, ...]):
    """A column's name, followed by the keys of a field that is nested in it, if any."""

    def __str__(self) -> str:
        return ".".join(self)


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a source, with its place for messages, such as "train.csv, line 3"."""

    cells: Mapping[str, Any]  # may lack some of the table's columns
    place: str
    fault: str = ""  # why its format's reader could not read it, with the fix

    def get(self, column: Column) -> Any:
        value = self.cells.get(column[0])
        for name in column[1:]:
            fields = parse_nested(value)
            value = fields.get(name) if isinstance(fields, dict) else None
        return value

    def read(self, column: Column, parse: Callable[..., T], *arguments: Any) -> T:
        """Return `parse(cell, *arguments)`, and add the cell's place to a `CellError`."""
        value = self.get(column)
        try:
            if command := lost_command_in(value):
                raise CellError(f"it has a control character for the {command[:2]} of {command}. Double the backslash.")
            return parse(value, *arguments)
        except CellError as error:
            raise RowError(f"{self.place}, column {str(column)!r}: {error}") from None

    def refuse_disagreement(self, columns: Sequence[Column], texts: Sequence[str], key: str) -> None:
        """Refuse the row if two of these columns have different texts. An empty text agrees with any."""
        if len(by_text := {text: str(column) for column, text in zip(columns, texts, strict=True) if text}) > 1:
            one, other, *_ = by_text
            raise RowError(
                f"{self.place}: the columns {by_text[one]!r} and {by_text[other]!r} disagree "
                f"({quoted(one)} and {quoted(other)}). Set {key} to the right one."
            )


@dataclass(frozen=True)
class Table:
    """The rows of a source that are not empty."""

    name: str
    rows: Sequence[Row]
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for each ClassLabel column
    is_spreadsheet: bool = False  # then its numbers may be written in any locale
    has_semicolons: bool = False  # the delimiter of locales with a decimal comma
    is_one_split: bool = False  # the source has splits of its own, and these rows are the chosen one
    ignored: Sequence[str] = ()  # the user's names for columns that are never found, whatever they are called

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.cells))

    def find(self, *wanted: str) -> list[Column]:
        """Return the columns that have one of these names. A dot in a name reaches into a nested field."""
        found = []
        for target in wanted:
            for name in self.names:
                if folded(name) == folded(target):
                    found.append(Column((name,)))
                elif folded(target).startswith(f"{folded(name)}."):
                    values = (parse_nested(row.cells.get(name)) for row in self.rows)
                    nested = Table(name, [Row(value, name) for value in values if isinstance(value, dict)])
                    rest = target.split(".", name.count(".") + 1)[-1]
                    found += [Column((name, *column)) for column in nested.find(rest)]
        return [column for column in found if not self.is_ignored(column)]

    def is_ignored(self, column: Column) -> bool:
        return any(f"{folded(str(column))}.".startswith(f"{folded(name)}.") for name in self.ignored)


def use_of_split(name: str) -> str | None:
    """Return `training`, `testing` or `both` if a split's name says what it is for. Validation counts as testing."""
    if _HELD_OUT_NAME.search(name.casefold()):
        return "both" if _TRAINING_NAME.search(name.casefold()) else "testing"
    return "training" if _TRAINING_NAME.search(name.casefold()) else None


def folded(name: str) -> str:
    """Return a name without case and separators, so that `Final Answer:` matches `final_answer`."""
    return re.sub(r"[\s_\-:*\u200b\ufeff]", "", name).casefold()


def check_size(name: str, *, size: int = 0, rows: int = 0) -> None:
    """Refuse a source that has too many bytes or rows to hold in memory."""
    if size > MAX_BYTES:
        raise AblateError(f"{name} holds more than the limit of {MAX_BYTES / 1e9:g} GB. Save a part of it.")
    if rows > MAX_ROWS:
        raise AblateError(f"{name} has more than the limit of {MAX_ROWS:,} rows. Save a part of it.")
