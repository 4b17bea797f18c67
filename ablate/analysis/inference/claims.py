"""Test the paper's three claims on a sweep. Each asks whether removing one part of the loss does harm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import fisher_exact

from ablate.analysis.inference.collapse import FIRST_STEP, Collapse, running_mean
from ablate.analysis.inference.comparisons import Comparison, describe, p_text, sign_tests
from ablate.analysis.inference.intervals import ALPHA
from ablate.analysis.inference.power import seeds_advice, seeds_to_decide
from ablate.analysis.reading.variants import UPDATE_KEYS, Variant, setting_text
from ablate.analysis.study import Study
from ablate.analysis.words import listed, points

MARGIN = 0.02  # the non-inferiority margin: a drop in accuracy that is surely smaller is no harm
MIN_REWARD_RISE = 0.05  # shows that training helps, if the sweep has no untrained model
_WIDE = "The interval is too wide to tell."
RULE = (
    "Removing a part of the loss does harm if accuracy really drops, or if significantly more runs collapse. It does "
    f"no harm if training helps and the interval rules out a drop of {100 * MARGIN:g} points. A claim is supported or "
    "contradicted only if all conclusive comparisons agree. A comparison with one seed is never conclusive."
)


@dataclass(frozen=True)
class _Claim:
    text: str
    without: tuple[str, ...]  # the objectives that lack the part
    references: tuple[str, ...]  # those that have it, the nearest first
    is_harmful: bool  # whether the paper expects harm from removing it


_CLAIMS = (
    _Claim("Negative feedback is essential", ("grpo_pos", "raft"), ("grpo", "rgra"), True),
    _Claim("The advantage is essential", ("reinforce",), ("rgra", "grpo"), True),
    _Claim("Clipping is unnecessary", ("rgra",), ("grpo",), False),
)
# With another value of one of these, an objective is no longer what the claims are about.
_DEFINING = {f"objective.{part}" for part in ("source", "selection", "weight", "baseline", "negatives", "surrogate")}
_UNTUNED = (*UPDATE_KEYS, "train.rollout_lag", "model.finetune")


@dataclass(frozen=True)
class ClaimResult:
    """The verdict on one of the paper's claims, with the sentences that justify it."""

    claim: str
    verdict: str  # supported, contradicted or undecided
    reason: str
    evidence: tuple[str, ...]
    is_testable: bool  # whether the sweep has a comparison in which the part acts


def judge(study: Study, comparisons: Sequence[Comparison], collapses: Sequence[Collapse]) -> list[ClaimResult]:
    """Return the verdict on each of the paper's claims, from the comparisons that have no confounder."""
    usable = [each for each in comparisons if _is_controlled(each, was_tuned=bool(study.selected_on))]
    improved = {variant for variant in study.variants if _has_improved(variant, comparisons)}
    return [_judge_claim(claim, usable, collapses, improved) for claim in _CLAIMS]


def _judge_claim(
    claim: _Claim, comparisons: Sequence[Comparison], collapses: Sequence[Collapse], improved: set[Variant]
) -> ClaimResult:
    relevant = _relevant(claim, comparisons)
    if not (tests := [each for each in relevant if each.overall]):
        names = f"{' or '.join(claim.without)} together with {' or '.join(claim.references)}"
        reason = f"Testing it needs {names}, trained with the same settings and evaluated on the same benchmark."
        return ClaimResult(claim.text, "undecided", reason, (), is_testable=False)
    outcomes = [_harm(each, collapses, improved) for each in tests]
    pro, contra = outcomes.count(claim.is_harmful), outcomes.count(not claim.is_harmful)
    verdict = "undecided" if bool(pro) == bool(contra) else "supported" if pro else "contradicted"
    if not pro and not contra:
        reason = _reason_for_none(tests, outcomes)
    elif len(tests) == 1:
        reason = f"The one comparison {'supports' if pro else 'contradicts'} it."
    else:
        reason = f"It is supported by {pro or 'none'} of {len(tests)} comparisons, contradicted by {contra or 'none'}."
        reason += (
            " It depends on the model or the setting, so more seeds would not decide it." if pro and contra else ""
        )
    sides: dict[bool | str, str] = {
        claim.is_harmful: "Supports the claim",
        not claim.is_harmful: "Contradicts the claim",
    }
    labels = [f"{sides[x]}." if x in sides else f"Inconclusive.{_own_advice(x, len(tests))}" for x in outcomes]
    evidence = [f"{_evidence(each, collapses)}. {label}" for each, label in zip(tests, labels, strict=True)]
    for each in sign_tests(relevant):
        if each.wins + each.losses + each.ties > 2:
            evidence.append(f"Across models and benchmarks, {each.first} has {each} against {each.second}.")
    return ClaimResult(claim.text, verdict, reason, tuple(evidence), not all(map(_clip_never_acts, tests)))


def _reason_for_none(tests: Sequence[Comparison], outcomes: Sequence[bool | str]) -> str:
    """Return why no comparison is conclusive. Of those that are too wide, the nearest to a verdict speaks for all."""
    reasons = dict(zip(map(str, outcomes), tests, strict=True))
    wide = sorted((each for each in reasons if each.startswith(_WIDE)), key=lambda each: _seeds_needed(reasons[each]))
    return " ".join(each for each in reasons if each not in wide[1:])


def _own_advice(outcome: bool | str, tests: int) -> str:
    return str(outcome).removeprefix(_WIDE) if tests > 1 and str(outcome).startswith(_WIDE) else ""


def _distance(test: Comparison) -> float:
    """Return how far the gap lies from the nearer of a real drop and a drop that is surely within the margin."""
    return max(-test.gap.value, test.gap.value + MARGIN)


def _level(test: Comparison) -> float:
    """Return the level that decides it. A drop must pass the correction, at worst as its family's only real one."""
    return ALPHA / max(test.family, 1) if test.gap.value < -MARGIN / 2 else ALPHA


def _seeds_needed(test: Comparison) -> float:
    return (test.variance and seeds_to_decide(test.variance, _distance(test), _level(test))) or math.inf


def _relevant(claim: _Claim, comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return the comparisons of each variant that lacks the part with the nearest objective that has it."""
    both_ways = [each.seen_from(side) for each in comparisons for side in (each.first, each.second)]
    found = [each for each in both_ways if each.first.objective in claim.without]
    pairs = {(each.first, each.second.objective) for each in found}
    nearest = {own: next((name for name in claim.references if (own, name) in pairs), None) for own, _ in pairs}
    return [each for each in found if each.second.objective == nearest[each.first]]


def _harm(test: Comparison, collapses: Sequence[Collapse], improved: set[Variant]) -> bool | str:
    """Return whether removing the part does harm, or a sentence on why the comparison cannot tell."""
    if test.faults:
        return f"There is no verdict, because {listed(test.faults)}."
    if _clip_never_acts(test):
        return "No token is clipped under these settings. Set train.updates_per_rollout above 1 to test it."
    if test.one_seed:
        return "With one seed, training variance is unknown. Run seed=0,1,2 or more."
    counts = [_collapse_counts(each, collapses) for each in (test.first, test.second)]
    p = fisher_exact([[collapsed, runs - collapsed] for collapsed, runs in counts], alternative="greater").pvalue
    is_less_stable = bool(p <= ALPHA + 1e-9)
    if test.gap.low <= -MARGIN:
        assert test.variance
        is_worse = test.is_real and test.gap.value < 0
        return is_worse or is_less_stable or f"{_WIDE} {seeds_advice(test.variance, _distance(test), _level(test))}"
    if is_less_stable:
        return "Accuracy holds, but more runs collapse."
    if any(cell.state == "failed" for cell in test.first.cells):
        return "Some runs failed, so the remaining ones may overstate their objective's accuracy."
    if test.second not in improved and not (test.is_real and test.gap.value > 0):
        return "Training is not shown to help, so no part of the loss can matter. Train longer, and add objective=base."
    return False


def _clip_never_acts(test: Comparison) -> bool:
    shares = [row.get("clipped_share") for cell in test.second.cells for row in cell.metrics]
    never_clipped = test.second.on_policy or (bool(shares) and all(share == 0 for share in shares))
    return test.first.objective == "rgra" and never_clipped


def _has_improved(variant: Variant, comparisons: Sequence[Comparison]) -> bool:
    own = [each.seen_from(variant) for each in comparisons if each.overall and variant in (each.first, each.second)]
    if over_base := [each for each in own if not each.second.trains and not each.faults]:
        return any(each.gap.low > 0 for each in over_base)
    rewards = [means for cell in variant.cells if len(means := running_mean(cell, "reward")) > FIRST_STEP]
    return bool(rewards) and all(means[-1] - means[FIRST_STEP - 1] >= MIN_REWARD_RISE for means in rewards)


def _collapse_counts(variant: Variant, collapses: Sequence[Collapse]) -> tuple[int, int]:
    """Return the number of runs that collapsed for good, and the number that have finished or collapsed."""
    collapsed = {each.cell for each in collapses if each.variant is variant and not each.recovered}
    return len(collapsed), len(collapsed | {cell for cell in variant.cells if cell.metrics and cell.evaluations})


def _evidence(test: Comparison, collapses: Sequence[Collapse]) -> str:
    names = f"{_full_label(test.first)} minus {_full_label(test.second)}"
    text = f"{test.first.model}: {names} is {points(test.gap)} on {describe(test.columns)}"
    text += f", using {test.missing}" if test.missing else ""
    if test.faults:
        return f"{listed(test.faults)}, so this says nothing about the claim. {text}"
    text += "; they have the same gradient" if test.same_gradient else f", corrected {p_text(test.p_corrected, 'p ')}"
    (collapsed, runs), (others, other_runs) = (_collapse_counts(each, collapses) for each in (test.first, test.second))
    if collapsed or others:
        text += f"; {collapsed} of {runs} runs collapse, against {others} of {other_runs}"
    elif runs:
        text += "; no run collapses"
    return text


def _full_label(variant: Variant) -> str:
    """Return the label with every overridden part of the objective, even one that the whole sweep shares."""
    changed = [key for key in variant.overridden if key not in variant.swept]
    return " ".join([variant.label, *(f"{key}={setting_text(variant.settings[key])}" for key in changed)])


def _is_controlled(test: Comparison, was_tuned: bool) -> bool:
    """Whether only the part differs. Settings picked on validation may differ too, unless they define the loss."""
    if any(set(each.overridden) & _DEFINING or each.placebo for each in (test.first, test.second)):
        return False
    return all(was_tuned and key not in _UNTUNED and not key.startswith("objective.") for key in test.confounders)
