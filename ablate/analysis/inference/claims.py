"""The paper's three claims, judged by a sweep. Each asks whether taking one part out of the loss does harm."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import fisher_exact

from ablate.analysis.inference.collapse import FIRST_STEP, Collapse, running_mean
from ablate.analysis.inference.comparisons import Comparison, describe, p_text, sign_tests
from ablate.analysis.inference.intervals import ALPHA
from ablate.analysis.reading.variants import UPDATE_KEYS, Variant, overridden_parts, setting_text
from ablate.analysis.study import Study
from ablate.analysis.words import counted, points

MARGIN = 0.02  # a loss that is surely smaller counts as none
MIN_REWARD_RISE = 0.05  # a rise of the reward, which stands in for a gain where the sweep has no untrained model
RULE = (
    "Taking a part out does harm if accuracy falls by a real difference, or if more runs collapse than chance allows. "
    f"It does none if the interval rules out a fall of {100 * MARGIN:g} points, in a sweep where training helps. A "
    "claim is supported if some comparison is for it and none against it, and contradicted the other way round. One "
    "seed decides nothing."
)


@dataclass(frozen=True)
class _Claim:
    text: str
    without: tuple[str, ...]  # the objectives that lack the part
    references: tuple[str, ...]  # those that have it, the nearest first
    is_harmful: bool  # what the paper says of taking it out


_CLAIMS = (
    _Claim("Negative feedback is essential", ("grpo_pos", "raft"), ("grpo", "rgra"), True),
    _Claim("The advantage is essential", ("reinforce",), ("rgra", "grpo"), True),
    _Claim("Clipping is unnecessary", ("rgra",), ("grpo",), False),
)
# With another value of one of these, an objective is no longer what the claims are about.
_DEFINING = {f"objective.{part}" for part in ("source", "selection", "weight", "baseline", "negatives", "surrogate")}


@dataclass(frozen=True)
class ClaimResult:
    claim: str
    verdict: str  # supported, contradicted or undecided
    reason: str
    evidence: tuple[str, ...]


def judge(study: Study, comparisons: Sequence[Comparison], collapses: Sequence[Collapse]) -> list[ClaimResult]:
    usable = [each for each in comparisons if _is_controlled(each, was_tuned=bool(study.selected_on))]
    improved = {variant for variant in study.variants if _has_improved(variant, comparisons)}
    return [_judge_claim(claim, usable, collapses, improved) for claim in _CLAIMS]


def _judge_claim(
    claim: _Claim, comparisons: Sequence[Comparison], collapses: Sequence[Collapse], improved: set[Variant]
) -> ClaimResult:
    relevant = _relevant(claim, comparisons)
    if not (tests := [each for each in relevant if each.overall]):
        names = f"{' or '.join(claim.without)} beside {' or '.join(claim.references)}"
        reason = f"It needs {names}, trained under the same settings and evaluated on the same benchmark."
        return ClaimResult(claim.text, "undecided", reason, ())
    outcomes = [_harm(each, collapses, improved) for each in tests]
    pro, contra = outcomes.count(claim.is_harmful), outcomes.count(not claim.is_harmful)
    verdict = "undecided" if bool(pro) == bool(contra) else "supported" if pro else "contradicted"
    if pro or contra:
        reason = f"Of {counted(len(outcomes), 'comparison')}, {_are(pro)} for it and {_are(contra)} against it."
    else:
        reason = " ".join(dict.fromkeys(map(str, outcomes)))
    sides: dict[bool | str, str] = {claim.is_harmful: "For the claim", not claim.is_harmful: "Against the claim"}
    evidence = [
        f"{_evidence(each, collapses)}. {sides.get(outcome, 'Open')}."
        for each, outcome in zip(tests, outcomes, strict=True)
    ]
    evidence += [
        f"{sign_test.first} against {sign_test.second}, by model and benchmark: {sign_test}."
        for sign_test in sign_tests(relevant)
        if sign_test.wins + sign_test.losses + sign_test.ties > 2
    ]
    return ClaimResult(claim.text, verdict, reason, tuple(evidence))


def _relevant(claim: _Claim, comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each variant without the part, against the nearest objective with it that it was compared with."""
    both_ways = [each.seen_from(side) for each in comparisons for side in (each.first, each.second)]
    found = [each for each in both_ways if each.first.objective in claim.without]
    pairs = {(each.first, each.second.objective) for each in found}
    nearest = {
        variant: next((name for name in claim.references if (variant, name) in pairs), None) for variant, _ in pairs
    }
    return [each for each in found if each.second.objective == nearest[each.first]]


def _harm(test: Comparison, collapses: Sequence[Collapse], improved: set[Variant]) -> bool | str:
    """Or why the comparison cannot tell."""
    if _clip_never_acts(test):
        return "The clip never acts under these settings. Set train.updates_per_rollout above 1 to test it."
    if test.one_seed:
        return "With one seed, training variance is unknown. Add seed=0,1,2 or more."
    counts = [_collapse_counts(each, collapses) for each in (test.first, test.second)]
    p = fisher_exact([[collapsed, runs - collapsed] for collapsed, runs in counts], alternative="greater").pvalue
    is_less_stable = bool(p <= ALPHA + 1e-9)
    if test.gap.low <= -MARGIN:
        is_worse = test.is_real and test.gap.value < 0
        return is_worse or is_less_stable or "The evidence is not clear either way. More seeds would sharpen it."
    if is_less_stable:
        return "Accuracy holds, but more runs collapse."
    if any(cell.state == "failed" for cell in test.first.cells):
        return "Some runs failed, and those that are left may flatter their objective."
    if test.second not in improved and not (test.is_real and test.gap.value > 0):
        return "Training is not shown to help here, so no part could matter. Train for longer, and include base."
    return False


def _clip_never_acts(test: Comparison) -> bool:
    """Whether the two differ only in a clip that never cut anything off."""
    shares = [row.get("clipped_share") for cell in test.second.cells for row in cell.metrics]
    never_clipped = test.second.on_policy or (bool(shares) and all(share == 0 for share in shares))
    return test.first.objective == "rgra" and never_clipped


def _has_improved(variant: Variant, comparisons: Sequence[Comparison]) -> bool:
    own = [each.seen_from(variant) for each in comparisons if each.overall and variant in (each.first, each.second)]
    if over_base := [each for each in own if not each.second.trains]:
        return any(each.gap.low > 0 for each in over_base)
    rewards = [means for cell in variant.cells if len(means := running_mean(cell, "reward")) > FIRST_STEP]
    return bool(rewards) and all(means[-1] - means[FIRST_STEP - 1] >= MIN_REWARD_RISE for means in rewards)


def _collapse_counts(variant: Variant, collapses: Sequence[Collapse]) -> tuple[int, int]:
    """Its runs that collapsed for good, and those that have ended or collapsed."""
    collapsed = {each.cell for each in collapses if each.variant is variant and not each.recovered}
    return len(collapsed), len(collapsed | {cell for cell in variant.cells if cell.metrics and cell.evaluations})


def _evidence(test: Comparison, collapses: Sequence[Collapse]) -> str:
    names = f"{_full_label(test.first)} minus {_full_label(test.second)}"
    text = f"{test.first.model}: {names} is {points(test.gap)} on {describe(test.columns)}"
    text += f", from {test.missing}" if test.missing else ""
    text += "; they have the same gradient" if test.same_gradient else f", corrected {p_text(test.p_corrected, 'p ')}"
    (collapsed, runs), (others, other_runs) = (_collapse_counts(each, collapses) for each in (test.first, test.second))
    if collapsed or others:
        text += f"; {collapsed} of {runs} runs collapse, against {others} of {other_runs}"
    elif runs:
        text += "; no run collapses"
    return text


def _full_label(variant: Variant) -> str:
    """With any part that is not the usual one, even if the whole sweep has it."""
    changed = [
        key for key in overridden_parts(variant.objective, variant.settings) if key not in variant.distinguishing
    ]
    return " ".join([variant.label, *(f"{key}={setting_text(variant.settings[key])}" for key in changed)])


def _are(count: int) -> str:
    return f"{count or 'none'} {'are' if count > 1 else 'is'}"


def _is_controlled(test: Comparison, was_tuned: bool) -> bool:
    """Settings that were picked on validation may differ, but for those that decide what the loss is."""
    if any(set(overridden_parts(each.objective, each.settings)) & _DEFINING for each in (test.first, test.second)):
        return False
    return all(was_tuned and key not in UPDATE_KEYS and not key.startswith("objective.") for key in test.confounders)
