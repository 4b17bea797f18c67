"""The name under which a stored cell is listed. One whose settings change in its run never has an objective's."""

from ablate.store.folder import Row


def is_plain(identity: Row) -> bool:
    """Return whether a cell has one stage, and anneals nothing."""
    return not any(key.startswith(("then.", "anneal.")) for key in identity)


def training_name(objectives: str, identity: Row) -> str:
    """Return a name such as grpo, grpo_staged, grpo_annealed or sft_then_grpo. `objectives` is from `staged_name`."""
    if is_plain(identity) or "_then_" in objectives:
        return objectives
    return f"{objectives}_{'staged' if 'then.0.after_step' in identity else 'annealed'}"
