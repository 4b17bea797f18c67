"""Cells that an earlier release trained wrongly, under a hash that has not changed."""

from typing import Any

from ablate.objectives.parts import reads_correctness
from ablate.plugins.none_returns import may_return_none
from ablate.rollouts.placebos import WITHOUT_VERDICT
from ablate.store.folder import CellFolder, Row
from ablate.system.errors import AblateError


def check_not_outdated(folder: CellFolder) -> None:
    """Refuse a cell whose stored training must be neither reused nor resumed."""
    if reason := outdated_reason(folder):
        raise AblateError(
            f"{folder.path} {reason}, so its result is wrong. "
            "Move that folder away, or choose another output_dir, to train the cell again."
        )


def outdated_reason(folder: CellFolder) -> str | None:
    """Return what was wrong with the cell's training, as words that follow its name. None means nothing."""
    identity = folder.provenance().get("identity", {})
    if identity.get("objective.source") != "rollouts" or not (folder.is_trained() or folder.checkpoint_steps()):
        return None
    # Whichever release counts unscored replies also leaves them out.
    earlier_steps = [row for row in folder.metrics() if "unscored_rollouts" not in row]
    if earlier_steps and (cause := _unscored_replies(folder, identity, earlier_steps)):
        return f"was trained by an earlier ablate, which gave 0 to replies that could not be scored ({cause})"
    return None


def _unscored_replies(folder: CellFolder, identity: Row, steps: list[dict[str, Any]]) -> str | None:
    """Return the sign that these steps trained on a reward that was unknown, if there is one."""
    weights = zip(identity.get("reward.functions", ()), identity.get("reward.weights", ()), strict=True)
    functions = [fingerprint for fingerprint, weight in weights if weight]
    if functions and (nans := sum(row.get("nan_rewards") or 0 for row in steps)):
        return f"a reward was NaN for {nans}"
    if _uses_verdicts(identity) and (errors := sum(row.get("grader_errors") or 0 for row in steps)):
        return f"the grader or the verifier failed on {errors}"
    # A None left no trace but a reward of 0, so the copy of the function's source has to tell the two apart.
    with_none = [fingerprint for fingerprint in functions if _may_return_none(folder, fingerprint)]
    if not with_none:
        return None
    cause = f"{with_none[0].partition('@')[0]} can return None"
    if identity.get("objective.weight") == "normalised_parts":
        return f"{cause}, which entered its z-score"
    if identity["reward.correct"] or identity["reward.format"] or with_none != functions:
        return None
    rewards = [row["reward"] for row in folder.samples() if row["step"] <= steps[-1]["step"]]
    if not rewards:
        return f"{cause}, and no samples were logged that could rule that out"
    return f"{cause}, and {rewards.count(0)} of {len(rewards)} logged rewards are 0" if 0 in rewards else None


def _uses_verdicts(identity: Row) -> bool:
    parts = {key.removeprefix("objective."): value for key, value in identity.items() if key.startswith("objective.")}
    has_own_reader = "advantage_function" in parts or "token_weight_function" in parts
    is_used = identity["reward.correct"] or reads_correctness(parts) or has_own_reader
    return bool(is_used) and identity.get("reward.control") not in WITHOUT_VERDICT


def _may_return_none(folder: CellFolder, fingerprint: str) -> bool:
    name, _, source_hash = fingerprint.partition("@")
    files = sorted((folder.path / "source" / source_hash).rglob("*.py"))
    return may_return_none(name, [file.read_bytes() for file in files])
