"""Scores that an earlier release stored, and whose files show that they are wrong.

A command never reuses such a score, since it is refused or has another hash now. A report reads whole folders, though.
"""

from collections.abc import Collection, Sequence

from ablate.config.keys import flatten
from ablate.config.schema import GYM
from ablate.store.folder import CellFolder, Row
from ablate.store.outdated import outdated_reason
from ablate.tasks.catalog import BENCHMARKS
from ablate.tasks.prompts import Prompt
from ablate.tasks.stops import shows_examples

# Each entry has this field once a command of this release has made it, or has asked for it and found nothing wrong.
CHECKED = "overlap"


def without_replaced(entries: Sequence[Row]) -> list[Row]:
    """Leave out each entry with a flaw whose benchmark has a sound evaluation by now."""
    sound = {entry["benchmark"] for entry in entries if "flaw" not in entry}
    return [entry for entry in entries if "flaw" not in entry or entry["benchmark"] not in sound]


def with_flaw(folder: CellFolder, entry: Row) -> Row:
    """Return an evaluation's entry, with the field `flaw` if its score is wrong. Its words follow the cell's name."""
    if CHECKED in entry or "file" not in entry or not (folder.path / "config.yaml").is_file():
        return entry
    flaw = outdated_reason(folder) or _flaw(folder, entry)
    return {**entry, "flaw": flaw} if flaw else entry


def _flaw(folder: CellFolder, entry: Row) -> str | None:
    settings, identity = flatten(folder.config()), folder.provenance().get("identity", {})
    is_rewarded = identity.get("objective.source") == "rollouts" and "reward.verifier" not in identity
    if is_rewarded and settings.get("data.name") == GYM and "reward.gym_version" not in identity:
        return "was trained by an earlier ablate, which misjudged answers to reasoning-gym's tasks"
    has_examples = settings.get("prompt.example") or any(entry.get("shots", {}).values())
    if settings.get("prompt.chat_template") is False and (has_examples or _has_written_examples(folder, entry)):
        return "was evaluated by an earlier ablate, which let the model go on to questions of its own"
    is_own_test = entry["benchmark"] not in BENCHMARKS and not entry["benchmark"].startswith(GYM)
    if is_own_test and settings.get("reward.verifier") and not entry.get("verifier"):
        return "was evaluated by an earlier ablate, which used the maths grader in place of reward.verifier"
    if (is_own_test or settings.get("data.name") == "file") and _asks_any(folder, entry, _logged_problems(folder)):
        return "was evaluated by an earlier ablate on problems that it was trained on"
    return None


def _has_written_examples(folder: CellFolder, entry: Row) -> bool:
    answers = folder.answers(entry) if (folder.path / entry["file"]).is_file() else []
    return any(shows_examples(Prompt(None, row.get("question", ""))) for row in answers)


def _logged_problems(folder: CellFolder) -> set[tuple[str, str]]:
    """Return the training problems that the cell has logged. They are a sample, so a small overlap can be missed."""
    return {(row["question"], row["gold"]) for row in folder.samples()}


def _asks_any(folder: CellFolder, entry: Row, problems: Collection[tuple[str, str]]) -> bool:
    if not problems or not (folder.path / entry["file"]).is_file():
        return False
    # An answer with a `context` ends a chat, and other chats end in the same words.
    return any((row.get("question"), row["gold"]) in problems and "context" not in row for row in folder.answers(entry))
