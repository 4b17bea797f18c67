"""What to tell a user who types one of TRL's or verl's names as a key."""

from collections.abc import Collection
from itertools import product

from ablate.config.foreign.rows import Library, Unsupported
from ablate.config.foreign.trl import TRL
from ablate.config.foreign.verl import VERL

# A user may look for such a setting under these.
_SECTIONS = ("model.lora.", "model.", "train.", "objective.", "reward.", "data.", "prompt.", "engine.", "env.")


def foreign_hint(key: str, own_keys: Collection[str]) -> str | None:
    """Return whose setting a key is and what takes its place, or None if the table has nothing to say."""
    ending = next((key.removeprefix(section) for section in _SECTIONS if key.startswith(section)), key)
    is_own_name = any(own.endswith(f".{ending}") or own == ending for own in own_keys)
    for typed, library in product((key, ending), (TRL, VERL)):
        name = _name_in(library, typed)
        if not name or not (row := library.row(name)):
            continue
        if isinstance(row, Unsupported):
            return f"{library.name}'s {name} has no equivalent. {row.reason}."
        if row.hint and not is_own_name:
            return f"It is {library.name}'s {name}. {row.hint}."
    return None


def _name_in(library: Library, typed: str) -> str | None:
    """Return the library's name for what was typed, which may be the last parts of just one name."""
    if library.row(typed):
        return typed
    endings = [name for name in library.rows if name.endswith(f".{typed}")]
    endings = [name for name in endings if not name.startswith("critic.")] or endings  # `lr` is the policy's
    return endings[0] if len(endings) == 1 else None
