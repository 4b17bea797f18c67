"""The paper's three claims, judged by a sweep. Each asks whether taking one part out of the loss does harm."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import fisher_exact

from ablate.analysis.inference.collapse import Collapse
from ablate.analysis.inference.comparisons import Comparison, p_text, tallies
from ablate.analysis.inference.intervals import ALPHA
from ablate.analysis.reading.variants import Variant, changed_parts
from ablate.analysis.study import Study
from ablate.analysis.words import counted, points

MARGIN = 0.02  # a loss that is surely smaller counts as none
RULE = (
    "Taking a part out does harm if accuracy falls by a real difference, or if more runs collapse than chance allows. "
    f"It does none if the interval rules out a fall of {100 * MARGIN:g} points. A claim is supported if some "
    "comparison is for it and none against it, and contradicted the other way round. One seed decides nothing."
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
# These may be swept without changing what an objective's name means.
_FREE_PARTS = {"objective.kl_coef", "objective.aggregation"}


@dataclass(frozen=True)
class Judgement:
    claim: str
    verdict: str  # supported, contradicted or undecided
    reason: str
    evidence: tuple[str, ...]


def judge(study: Study, comparisons: Sequence[Comparison], collapses: Sequence[Collapse]) -> list[Judgement]:
    # Settings that were picked on validation may differ: that is a fair comparison too.
    usable = [
        each
        for each in comparisons
        if (study.chosen_on or not each.confounders) and _is_itself(each.first) and _is_itself(each.second)
    ]
    return [_judged(claim, usable, collapses) for claim in _CLAIMS]


def _judged(claim: _Claim, comparisons: Sequence[Comparison], collapses: Sequence[Collapse]) -> Judgement:
    relevant = _relevant(claim, comparisons)
    if not (tests := [each for each in relevant if each.overall]):
        names = f"{' or '.join(claim.without)} and {' or '.join(claim.references)}"
        return Judgement(claim.text, "undecided", f"It needs {names} on one model, under the same settings.", ())
    harms = [_harm(each, collapses) for each in tests]
    pro, contra = harms.count(claim.is_harmful), harms.count(not claim.is_harmful)
    verdict = "undecided" if bool(pro) == bool(contra) else "supported" if pro else "contradicted"
    if pro or contra:
        reason = f"Of {counted(len(harms), 'comparison')}, {_are(pro)} for it and {_are(contra)} against it."
    elif all(map(_is_idle, tests)):
        reason = "The clip never acts under these settings. Set train.updates_per_rollout above 1 to test it."
    elif all(each.one_seed for each in tests):
        reason = "With one seed, training variance is unknown. Add seed=0,1,2 or more."
    else:
        reason = "No comparison is clear either way. More seeds or problems would narrow the intervals."
    sides = {None: "Open", claim.is_harmful: "For the claim", not claim.is_harmful: "Against the claim"}
    evidence = [f"{_evidence(each, collapses)}. {sides[harm]}." for each, harm in zip(tests, harms, strict=True)]
    evidence += [
        f"{tally.first} against {tally.second}, by model and benchmark: {tally}."
        for tally in tallies(relevant)
        if tally.wins + tally.losses + tally.ties > 2
    ]
    return Judgement(claim.text, verdict, reason, tuple(evidence))


def _relevant(claim: _Claim, comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each variant without the part, against the nearest objective with it that it was compared with."""
    both_ways = [each.seen_from(side) for each in comparisons for side in (each.first, each.second)]
    found = [each for each in both_ways if each.first.objective in claim.without]
    pairs = {(each.first, each.second.objective) for each in found}
    nearest = {
        variant: next((name for name in claim.references if (variant, name) in pairs), None) for variant, _ in pairs
    }
    return [each for each in found if each.second.objective == nearest[each.first]]


def _harm(test: Comparison, collapses: Sequence[Collapse]) -> bool | None:
    """None if the sweep cannot tell, or if accuracy and stability disagree."""
    if test.one_seed or _is_idle(test):
        return None
    table = [
        [fallen, runs - fallen] for fallen, runs in (_collapsed(each, collapses) for each in (test.first, test.second))
    ]
    is_less_stable = fisher_exact(table, alternative="greater").pvalue <= ALPHA + 1e-9
    if test.gap.low > -MARGIN:
        return None if is_less_stable else False
    return True if is_less_stable or (test.is_real and test.gap.value < 0) else None


def _is_idle(test: Comparison) -> bool:
    """Whether the two differ only in a clip that never cut anything off."""
    shares = [row.get("clipped_share") for cell in test.second.cells for row in cell.metrics]
    never_clipped = bool(shares) and all(share == 0 for share in shares)
    return test.same_gradient or (test.first.objective == "rgra" and never_clipped)


def _collapsed(variant: Variant, collapses: Sequence[Collapse]) -> tuple[int, int]:
    """Its runs that collapsed for good, and those that have ended or collapsed."""
    fallen = {each.cell for each in collapses if each.variant is variant and not each.recovered}
    return len(fallen), len(fallen | {cell for cell in variant.cells if cell.metrics and cell.evaluations})


def _evidence(test: Comparison, collapses: Sequence[Collapse]) -> str:
    text = f"{test.first.model}: {test.first.label} minus {test.second.label} is {points(test.gap)} on {test.scope}"
    text += "; they have the same gradient" if test.same_gradient else f", corrected {p_text(test.q, 'p ')}"
    (fallen, runs), (others, other_runs) = (_collapsed(each, collapses) for each in (test.first, test.second))
    if fallen or others:
        text += f"; {fallen} of {runs} runs collapse, against {others} of {other_runs}"
    elif runs:
        text += "; no run collapses"
    return text


def _are(count: int) -> str:
    return f"{count or 'none'} {'are' if count > 1 else 'is'}"


def _is_itself(variant: Variant) -> bool:
    return set(changed_parts(variant.objective, variant.settings)) <= _FREE_PARTS
