"""The settings of another library's run, as the table in `ablate.config.foreign` understands them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ablate.config.foreign.rows import NUMBER, Chosen, Converted, Copied, Ignored, Library, Unsupported
from ablate.config.keys import flatten
from ablate.system.errors import AblateError
from ablate.system.secrets import hidden

Settings = dict[str, Any]  # ours, by their dotted keys


@dataclass(frozen=True)
class Computed:
    """A value that only running the original would tell."""

    source: str

    def __repr__(self) -> str:
        return self.source


@dataclass
class Original:
    """What a run sets, over its library's defaults. Translating it gathers what cannot be carried over."""

    library: Library
    values: dict[str, Any] = field(default_factory=dict)
    is_complete: bool = False  # it lists every setting, and not just those that someone chose
    refusals: dict[str, str] = field(default_factory=dict)  # the reason, by the setting's name
    notes: list[str] = field(default_factory=list)  # what had to be assumed

    def update(self, values: Mapping[str, Any]) -> None:
        """Take further settings, which may be nested."""
        for name, value in flatten(values).items():
            is_reference = isinstance(value, str) and "${" in value
            self.values[self.library.aliases.get(name, name)] = Computed(value) if is_reference else value

    def __getitem__(self, name: str) -> Any:
        """Return a setting's value or its default. Raise if it is of the wrong kind, or cannot be known."""
        row = self.library.row(name)
        assert isinstance(row, Copied | Chosen | Converted), name
        value = self.values.get(name, row.default)
        if isinstance(value, Computed):
            raise AblateError(
                f"{name} is {value}, which only running the original would tell. Add its value to this command, as "
                f"{name}=VALUE."
            )
        if isinstance(value, str) and not row.allowed.holds(value):
            with suppress(ValueError):  # TRL's command reads "1e-6" as a number
                number = int(value) if value.isdecimal() else float(value)
                value = number if NUMBER.holds(number) else value
        if not row.allowed.holds(value):
            raise AblateError(f"{name}={value!r:.80} is not allowed. {row.allowed.fix}.")
        return value

    def under(self, prefix: str) -> dict[str, Any]:
        """Return the settings whose names have this prefix, without it."""
        return {name.removeprefix(prefix): self[name] for name in self.values if name.startswith(prefix)}

    def refuse(self, name: str, reason: str) -> None:
        """Note that a setting cannot be carried over. The caller goes on without it, in case the user drops it."""
        self.refusals.setdefault(name, reason)

    def shown(self, name: str) -> str:
        """Return a setting with its value, but for what may be a secret: an unknown one's, or a call's arguments."""
        if name not in self.library.rows:
            return name
        if name in self.values:
            value = re.sub(r"\(.+\)", "(…)", str(self.values[name]), flags=re.DOTALL)
            return f"{name}={hidden(value):.60}"
        return f"{name}={self[name]}, the default"

    @property
    def ignored(self) -> list[str]:
        """The settings that leave the updates alone. One within a section that was refused whole does not."""
        names = [name for name in self.values if name.partition(".")[0] not in self.refusals]
        return [name for name in names if isinstance(self.library.row(name), Ignored)]

    def plain_settings(self) -> Settings:
        """Return what the table's rows give without any rule, and refuse what it does not support or know."""
        for name, value in self.values.items():
            row = self.library.row(name)
            if row is None:
                library = self.library
                self.refuse(name, f"ablate knows no such setting of {library.name} {library.release}, so it may matter")
            elif isinstance(row, Unsupported) and value not in row.harmless:
                self.refuse(name, row.reason)
        settings: Settings = {}
        for name, row in self.library.rows.items():
            if isinstance(row, Copied):
                settings[row.key] = self[name]
            elif isinstance(row, Chosen):
                settings |= row.choices[self.choice(name)]
        return settings

    def choice(self, name: str) -> Any:
        """Return the value of a `Chosen` setting. One that is refused gives way to the first of the choices."""
        row = self.library.rows[name]
        assert isinstance(row, Chosen), name
        if self[name] in list(row.choices):
            return self[name]
        choices = list(row.choices)
        listed = ", ".join(choice for choice in choices if isinstance(choice, str))
        self.refuse(name, f"Only these can be imported: {listed}. Dropping it gives {choices[0]}")
        return choices[0]
