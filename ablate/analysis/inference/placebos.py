"""What the true reward adds: each objective's gain over its placebo, beside its gain over the untrained model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ablate.analysis.inference.comparisons import Comparison
from ablate.analysis.reading.variants import Variant
from ablate.analysis.words import points
from ablate.config.timeline import Timeline


@dataclass(frozen=True)
class PlaceboGain:
    """A variant with the true reward, against the same variant with a placebo and against the untrained model."""

    over_placebo: Comparison
    over_base: Comparison | None


def placebo_gains(comparisons: Sequence[Comparison]) -> list[PlaceboGain]:
    """Return the gains on each benchmark, and on their mean, of the pairs that differ in `reward.control` alone."""
    both_ways = [each.seen_from(side) for each in comparisons for side in (each.first, each.second)]
    over_base = {(each.first, each.columns): each for each in both_ways if not each.second.trains}
    return [
        PlaceboGain(each, over_base.get((each.first, each.columns)))
        for each in both_ways
        if each.second.placebo and _is_with_true_reward(each.first, each.second)
    ]


def _is_with_true_reward(variant: Variant, control: Variant) -> bool:
    """Return whether a variant is the control with the true reward in every stage."""
    if variant.is_plain and control.is_plain:
        return variant.settings == {**control.settings, "reward.control": "none"}
    stages = [
        replace(stage, settings={key: value for key, value in stage.settings.items() if key != "reward.control"})
        for stage in control.timeline.stages
    ]
    shared = Timeline(tuple(stages)).steps_shared_with(variant.timeline)
    return shared == variant.timeline.steps == control.timeline.steps


def placebo_sentences(gains: Sequence[PlaceboGain]) -> Iterator[str]:
    for gain in gains:
        test = gain.over_placebo
        if test.overall and test.is_tested:
            base = f"{points(gain.over_base.gap)} over the untrained model, and " if gain.over_base else ""
            verdict = "real" if test.is_real else "not shown to be real"
            verdict = "that of a collapse" if test.judgement.is_collapse else verdict
            yield (
                f"With the true reward, {test.first.label} gains {base}{points(test.gap)} over its "
                f"{test.second.placebo} placebo. The difference from the placebo is {verdict}{test.judgement.caveats}."
            )
