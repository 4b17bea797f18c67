"""Find a collapse in a run's last updates, which its training metrics are too early to show, from its evaluations."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

from ablate.store.collapse import MIN_ACCURACY, RECENT, STANDARD_ERRORS_IF_BROKEN, Collapse, dated, is_broken
from ablate.store.folder import Row

STANDARD_ERRORS = 3
RARELY_CUT_OFF, MOSTLY_CUT_OFF = 0.1, 0.5


def find_late_collapse(steps: Sequence[Row], identity: Row, data: str, evaluations: Sequence[Row]) -> Collapse | None:
    """Return a collapse if the trained model is far worse than in its first steps. `data` names its training set."""
    # With less room than in training, a poor score may be the fault of the token limit.
    roomy = [
        entry for entry in evaluations if entry.get("max_new_tokens", 0) >= identity.get("train.max_new_tokens", 0)
    ]
    # Training's accuracy is a share of successes, also where a test is scored by its mean return.
    roomy = [
        {**entry, "accuracy": entry["correct"] / entry["n"]} if "return_range" in entry else entry for entry in roomy
    ]
    if not roomy or not steps or steps[0].get("accuracy") is None:
        return None
    collapse = dated(steps, len(steps) + 1, None)
    alike = [entry for entry in roomy if _is_like_training(entry, identity, data)]
    # Greedy answers can be worse than sampled ones from the start, so they count only with a sign from training.
    is_sampled = any(entry.get("temperature") == identity.get("train.temperature") for entry in alike)
    needed = STANDARD_ERRORS_IF_BROKEN if collapse.first_sign else STANDARD_ERRORS
    has_fallen = alike and (collapse.first_sign or is_sampled) and _fall(steps, identity, alike) > needed
    if not (has_fallen or _rambles(steps, roomy)):
        return None
    return collapse if collapse.first_sign else Collapse(len(steps), "accuracy")


def _is_like_training(entry: Row, identity: Row, data: str) -> bool:
    """Return whether an evaluation has the training's kind of problem, its judge, and no higher temperature."""
    is_own = entry["benchmark"] == "validation" or (data != "file" and entry["benchmark"].partition("_")[0] == data)
    is_judged_alike = bool(entry.get("verifier")) == ("reward.verifier" in identity)
    return is_own and is_judged_alike and entry.get("temperature", 0) <= identity.get("train.temperature", 1)


def _fall(steps: Sequence[Row], identity: Row, entries: Sequence[Row]) -> float:
    """Return by how many standard errors the tests lie below the first steps, if each has under half their accuracy."""
    answers, tested = sum(entry["n"] for entry in entries), fmean(entry["accuracy"] for entry in entries)
    falls = [0.0]
    for count in range(1, min(RECENT, len(steps)) + 1):
        first, draws = fmean(row["accuracy"] or 0 for row in steps[:count]), count * identity["train.prompts_per_step"]
        if all(entry["accuracy"] < first / 2 for entry in entries):
            share = (first * draws + tested * answers) / (draws + answers)
            falls.append((first - tested) / sqrt(share * (1 - share) * (1 / draws + 1 / answers)))
    return max(falls)


def _rambles(steps: Sequence[Row], entries: Sequence[Row]) -> bool:
    """Return whether a policy that ended its answers at first, and has broken since, now mostly does not."""
    ended_at_first = (steps[0].get("truncated_share") or 0) < RARELY_CUT_OFF
    is_cut_off = all(entry.get("truncated", 0) > MOSTLY_CUT_OFF * entry["n"] for entry in entries)
    return ended_at_first and is_cut_off and is_broken(steps) and not _is_right_though_cut_off(steps, entries)


def _is_right_though_cut_off(steps: Sequence[Row], entries: Sequence[Row]) -> bool:
    """Return whether cut-off answers are judged correct, as by a lenient verifier, so that they cost nothing."""
    last, first_accuracy = steps[-1], steps[0]["accuracy"]
    was_cut_off = (last.get("truncated_share") or 0) > MOSTLY_CUT_OFF
    has_kept_accuracy = was_cut_off and (last.get("accuracy") or 0) >= max(first_accuracy, MIN_ACCURACY)
    return has_kept_accuracy or all(entry["accuracy"] > MOSTLY_CUT_OFF for entry in entries)
