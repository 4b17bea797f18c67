"""Test the paper's three claims on a sweep. Each asks whether removing one part of the loss does harm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from scipy.stats import fisher_exact

from ablate.analysis.inference.comparisons import Comparison, confounders, describe, p_text, pairs, sign_tests
from ablate.analysis.inference.confounds import but
from ablate.analysis.inference.intervals import ALPHA, Estimate
from ablate.analysis.inference.power import seeds_advice, seeds_to_decide
from ablate.analysis.inference.training_curves import running_mean
from ablate.analysis.inference.verdict import Verdict, collapse_counts, give_verdict
from ablate.analysis.reading.gradients import ON_POLICY
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import counted, listed, points
from ablate.config.keys import CONTROLS
from ablate.objectives.parts import FUNCTIONS

MARGIN = 0.02  # a drop in accuracy that is surely larger is harm, and one that is surely smaller is none
MIN_REWARD_RISE = 0.05  # shows that training helps, if the sweep has no untrained model
FIRST_STEP = 5  # before it, the reward's running mean covers too few steps
RULE = (
    f"Removing a part of the loss does harm if accuracy surely drops by over {100 * MARGIN:g} points, or if "
    "significantly more runs collapse. It does no harm if training helps and the interval rules out such a drop. A "
    "claim is supported or contradicted only if all conclusive comparisons agree, and no harm is not concluded while "
    "another comparison leaves a larger drop open. A comparison with one seed is never conclusive."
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
_DEFINING |= {f"objective.{part}" for part in FUNCTIONS}
_UNTUNED = {*ON_POLICY, *CONTROLS}


@dataclass(frozen=True)
class ClaimResult:
    """The verdict on one of the paper's claims, with the sentences that justify it."""

    claim: str
    verdict: str  # supported, contradicted or undecided
    reason: str
    evidence: tuple[str, ...]
    is_testable: bool  # whether the sweep has a comparison in which the part acts


@dataclass(frozen=True)
class _Test:
    """A variant that lacks a part, against the nearest one that has it."""

    ablated: Variant
    reference: Variant
    comparison: Comparison | None  # None if all runs of a side diverged
    verdict: Verdict  # on the gap plus the margin, so that "worse" and "better" are a larger and a smaller drop


@dataclass(frozen=True)
class _Finding:
    """What one test shows of removing the part."""

    test: _Test
    is_harm: bool | None  # None if the test leaves it open
    why_open: str = ""
    advice: str = ""  # where only the interval's width leaves it open
    seeds_needed: float = math.inf


def judge(study: Study, comparisons: Sequence[Comparison]) -> list[ClaimResult]:
    """Return the verdict on each of the paper's claims, from the pairs that have no confounder."""
    controlled = [pair for pair in pairs(study) if _is_controlled(*pair, was_tuned=bool(study.selected_on))]
    improved = {variant for variant in study.variants if _has_improved(variant, comparisons)}
    both_ways = [test.seen_from(side) for test in comparisons for side in (test.first, test.second)]
    results = []
    for claim in _CLAIMS:
        relevant = _relevant(claim, controlled)
        own = [test for test in both_ways if (test.first, test.second) in relevant]
        tests = [test for pair in relevant if (test := _test(study, *pair, own))]
        results.append(_judge_claim(claim, [_finding(test, improved) for test in tests], own))
    return results


def _judge_claim(claim: _Claim, findings: Sequence[_Finding], comparisons: Sequence[Comparison]) -> ClaimResult:
    if not findings:
        names = f"{' or '.join(claim.without)} together with {' or '.join(claim.references)}"
        reason = f"Testing it needs {names}, trained with the same settings and evaluated on the same benchmark."
        return ClaimResult(claim.text, "undecided", reason, (), is_testable=False)
    conclusive = [finding for finding in findings if finding.is_harm is not None]
    pro = sum(finding.is_harm == claim.is_harmful for finding in conclusive)
    contra = len(conclusive) - pro
    caveats = but([confound for finding in conclusive for confound in finding.test.verdict.confounds])
    verdict = "undecided" if bool(pro) == bool(contra) else "supported" if pro else "contradicted"
    if not conclusive:
        reason = _reason_for_none(findings)
    elif len(findings) == 1:
        reason = f"The one comparison {'supports' if pro else 'contradicts'} it{caveats}."
    else:
        counts = f"{pro or 'none'} of {len(findings)} comparisons, contradicted by {contra or 'none'}"
        reason = f"It is supported by {counts}{caveats}."
    open_drops = sum(finding.is_harm is None and _suggests_harm(finding.test) for finding in findings)
    if pro and contra:
        reason += " It depends on the model or the setting, so more seeds would not decide it."
    elif conclusive and open_drops and not conclusive[0].is_harm:
        verdict = "undecided"
        reason += f" A larger drop or more collapses remain open in {counted(open_drops, 'comparison')}."

    evidence = []
    for finding in findings:
        if finding.is_harm is None:
            label = f"Inconclusive. {finding.advice if len(findings) > 1 else ''}".rstrip()
        else:
            label = f"{'Supports' if finding.is_harm == claim.is_harmful else 'Contradicts'} the claim."
        evidence.append(f"{_evidence(finding.test)}. {label}")
    for signs in sign_tests(comparisons):
        if signs.wins + signs.losses + signs.ties > 2:
            evidence.append(f"Across models and benchmarks, {signs.first} has {signs} against {signs.second}.")
    is_testable = not all(_clip_never_acts(finding.test) for finding in findings)
    return ClaimResult(claim.text, verdict, reason, tuple(evidence), is_testable)


def _reason_for_none(findings: Sequence[_Finding]) -> str:
    """Return why no comparison is conclusive. Of those that are too wide, the nearest to a verdict speaks for all."""
    reasons = list(dict.fromkeys(finding.why_open for finding in findings if not finding.advice))
    if wide := [finding for finding in findings if finding.advice]:
        nearest = min(wide, key=lambda finding: finding.seeds_needed)
        reasons += [nearest.why_open, nearest.advice]
    return " ".join(reasons)


def _relevant(claim: _Claim, compared: Sequence[tuple[Variant, Variant]]) -> list[tuple[Variant, Variant]]:
    """Return each variant that lacks the part with the nearest objective that has it."""
    found = [(a, b) for pair in compared for a, b in permutations(pair) if a.objective in claim.without]
    present = {(ablated, other.objective) for ablated, other in found}
    nearest = {own: next((name for name in claim.references if (own, name) in present), None) for own, _ in found}
    return [(ablated, other) for ablated, other in found if other.objective == nearest[ablated]]


def _test(study: Study, ablated: Variant, reference: Variant, comparisons: Sequence[Comparison]) -> _Test | None:
    for test in comparisons:
        if test.overall and (test.first, test.second) == (ablated, reference):
            beyond = Estimate(test.gap.value + MARGIN, test.gap.low + MARGIN, test.gap.high + MARGIN)
            # A drop must also pass the correction for many comparisons.
            verdict = give_verdict(*test.sides, beyond, is_significant=test.is_significant or beyond.value > 0)
            return _Test(ablated, reference, test, verdict)
    first, second = (study.side(variant, study.overall_columns(variant)) for variant in (ablated, reference))
    verdict = give_verdict(first, second, None)
    return _Test(ablated, reference, None, verdict) if verdict.is_collapse and first.runs and second.runs else None


def _finding(test: _Test, improved: set[Variant]) -> _Finding:
    """Return whether removing the part does harm, or why the test cannot tell."""
    verdict, comparison = test.verdict, test.comparison

    def left_open(why: str) -> _Finding:
        return _Finding(test, None, why)

    if verdict.faults:
        return left_open(f"There is no verdict, because {listed([fault.text for fault in verdict.faults])}.")
    if _clip_never_acts(test):
        return left_open("No token is clipped under these settings. Set train.updates_per_rollout above 1 to test it.")
    if _has_failed_runs(test.ablated) or _has_failed_runs(test.reference):
        return left_open("Some runs failed, so the remaining ones may overstate their objective's accuracy.")
    if len(verdict.first.runs) == 1 or len(verdict.second.runs) == 1:
        return left_open("With one seed, training variance is unknown. Run seed=0,1,2 or more.")
    counts = [[len(side.collapses), len(side.runs) - len(side.collapses)] for side in (verdict.first, verdict.second)]
    if fisher_exact(counts, alternative="greater").pvalue <= ALPHA + 1e-9:
        return _Finding(test, is_harm=True)
    if verdict.second.mostly_collapses:
        return left_open("Most runs collapse with the part too, so try a lower train.learning_rate.")
    if verdict.kind == "worse":
        return _Finding(test, is_harm=True)
    if not comparison or _collapses_more(verdict):
        return left_open("More runs collapse without the part, but chance could explain that. Run more seeds.")
    if verdict.kind != "better":
        assert comparison.variance
        distance = abs(comparison.gap.value + MARGIN)
        advice = seeds_advice(comparison.variance, distance, ALPHA)
        seeds = seeds_to_decide(comparison.variance, distance, ALPHA) or math.inf
        return _Finding(test, None, "The interval is too wide to tell.", advice, seeds)
    if test.reference not in improved and not (comparison.is_real and comparison.gap.value > 0):
        return left_open(
            "Training is not shown to help, so no part of the loss can matter. Train longer, and add objective=base."
        )
    return _Finding(test, is_harm=False)


def _suggests_harm(test: _Test) -> bool:
    has_drop = bool(test.comparison and test.comparison.gap.value < -MARGIN)
    return (has_drop or _collapses_more(test.verdict)) and not _clip_never_acts(test)


def _collapses_more(verdict: Verdict) -> bool:
    first, second = verdict.first, verdict.second
    return len(first.collapses) * len(second.runs) > len(second.collapses) * len(first.runs)


def _has_failed_runs(variant: Variant) -> bool:
    return any(cell.state == "failed" and not cell.diverged for cell in variant.cells)


def _clip_never_acts(test: _Test) -> bool:
    shares = [row.get("clipped_share") for cell in test.reference.cells for row in cell.metrics]
    never_clipped = test.reference.on_policy or (bool(shares) and all(share == 0 for share in shares))
    return test.ablated.objective == "rgra" and never_clipped


def _has_improved(variant: Variant, comparisons: Sequence[Comparison]) -> bool:
    own = [each.seen_from(variant) for each in comparisons if each.overall and variant in (each.first, each.second)]
    if over_base := [each for each in own if not each.second.trains and not each.faults]:
        return any(each.gap.low > 0 for each in over_base)
    rewards = [means for cell in variant.cells if len(means := running_mean(cell, "reward")) > FIRST_STEP]
    return bool(rewards) and all(means[-1] - means[FIRST_STEP - 1] >= MIN_REWARD_RISE for means in rewards)


def _evidence(test: _Test) -> str:
    verdict, comparison = test.verdict, test.comparison
    if not comparison:
        return f"{test.ablated.model}: {verdict.sentence.removesuffix('.')}"
    text = f"{test.ablated.model}: {test.ablated.label} minus {test.reference.label} is {points(comparison.gap)}"
    text += f" on {describe(comparison.columns)}" + (f", using {comparison.missing}" if comparison.missing else "")
    if verdict.faults:
        return f"{listed([fault.text for fault in verdict.faults])}, so this says nothing about the claim. {text}"
    if comparison.same_gradient:
        return f"{text}; they have the same gradient"
    text += f", corrected {p_text(comparison.p_corrected, 'p ')}{verdict.caveats}"
    return f"{text}; {collapse_counts([verdict.first, verdict.second])}" if verdict.is_collapse else text


def _is_controlled(a: Variant, b: Variant, was_tuned: bool) -> bool:
    """Whether only the part differs. Settings picked on validation may differ too, unless they define the loss."""
    if any(set(variant.overridden) & _DEFINING or variant.placebo for variant in (a, b)):
        return False
    return all(was_tuned and key not in _UNTUNED and not key.startswith("objective.") for key in confounders(a, b))
