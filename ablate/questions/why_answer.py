"""The answer of `why`: its sentence, its table, its figure and its data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ablate.analysis.figures.forest import Forest, Line
from ablate.analysis.inference.confounds import Confound, confounds
from ablate.analysis.inference.intervals import Estimate, difference
from ablate.analysis.inference.verdict import SideFault, Verdict, collapse_clause, give_verdict, side_faults
from ablate.analysis.reading.outcomes import Outcome, Side
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import counted, in_points, listed, points
from ablate.questions.attribution import MOST_LISTED, Attribution, Effect, attribute, gap_of
from ablate.questions.mirrored import FEWEST_REPEATS, Design, Trial, full_budget
from ablate.questions.mixtures import Mixtures, short_name
from ablate.questions.question import Answer
from ablate.questions.stages import untuned_rates, untuned_text
from ablate.store.health import NO_GRADIENT, SELECTED_NOTHING

MOST_NAMED_TOGETHER = 3  # settings, as the cause of a collapse
SHOWN_INTERACTIONS = 3  # besides those that are significant
_LEARNED_NOTHING = (NO_GRADIENT, SELECTED_NOTHING)  # where both recipes learn, that is the mixture's own result


@dataclass(frozen=True)
class Findings:
    """The runs of a `why`, and what follows from them."""

    mixtures: Mixtures
    design: Design
    outcomes: Mapping[Trial, Outcome]  # of the two recipes alone, if one of those has a fault
    where: str  # what they were tested on
    is_tuned: bool

    @cached_property
    def verdict(self) -> Verdict:
        """The verdict on the second recipe against the first, as `compare` and `report` would give it."""
        seeds, everything = self.design.seeds[frozenset()], frozenset(self.design.settings)
        first = Side(self.mixtures.first.name, [self.outcomes[frozenset(), seed] for seed in seeds])
        second = Side(self.mixtures.second.name, [self.outcomes[everything, seed] for seed in seeds])
        gap: Estimate | None = self.gap.size
        if any(len(side.judged) < len(side.runs) for side in (first, second)):
            gap = difference(second.scores, first.scores)[0] if first.scores and second.scores else None
        return give_verdict(second, first, gap)

    @cached_property
    def mixed(self) -> Side:
        """The runs that are of neither recipe."""
        runs = [run for (mixture, _), run in self.outcomes.items() if self.design.is_mixed(mixture)]
        kept = []
        for run in runs:
            faults = tuple(fault for fault in run.faults if fault not in _LEARNED_NOTHING)
            kept.append(replace(run, faults=faults))
        return Side("a mixture", kept)

    @cached_property
    def faults(self) -> list[SideFault]:
        return [*self.verdict.faults, *side_faults(self.mixed)]

    @cached_property
    def gap(self) -> Effect:
        """The gap over all runs, to which the shares add up."""
        return gap_of(self.design, self.outcomes)

    @cached_property
    def attribution(self) -> Attribution:
        """The parts of the gap. After a fault there are none."""
        if self.faults:
            return Attribution(shares={}, interactions={}, collapse_shares={})
        return attribute(self.design, self.outcomes, self.mixtures.cell_of)

    @cached_property
    def cut_off(self) -> list[Confound]:
        """The cut-off answers that could account for a significant share."""
        found = []
        for setting, share in _significant(self.attribution.shares).items():
            before, after = self.sides(setting)
            found += [confound for confound in confounds(after, before, share.size, None) if confound.kind == "cut-off"]
        return found if len(self.design.settings) > 1 else []  # with one setting, the verdict has said it

    def sides(self, setting: str) -> tuple[Side, Side]:
        """Return all runs with the first recipe's value of a setting, and all with the second's."""
        before = [run for (mixture, _), run in self.outcomes.items() if setting not in mixture]
        after = [run for (mixture, _), run in self.outcomes.items() if setting in mixture]
        return (
            Side(f"training with {self.mixtures.choice(setting, self.mixtures.first)}", before),
            Side(f"training with {self.mixtures.choice(setting, self.mixtures.second)}", after),
        )


@dataclass(frozen=True)
class _Row:
    """A row of the table, and a line of the figure."""

    name: str
    effect: Effect
    section: int
    sides: tuple[Side, ...] = ()  # whose collapses it shows


def answer(found: Findings) -> Answer:
    sentence, rows = _sentence(found), [*_rows(found)]
    is_valid = not found.verdict.faults
    lines = [Line(row.name, row.effect.size, is_valid and row.effect.is_significant, row.section) for row in rows]
    title = f"On {found.where}{'' if is_valid else ': no verdict'}"
    forest = Forest(title, lines, "Points of accuracy, with 95% intervals. Filled marks are significant")
    return Answer([sentence], [_table(found, rows)], forest, [" ".join(_advice(found))], _data(found, sentence))


def rates_clause(mixtures: Mixtures, is_tuned: bool) -> str:
    """Return a clause such as "at the untuned learning rate 0.0015"."""
    first, second = (f"{recipe.rate:.3g}" for recipe in (mixtures.first, mixtures.second))
    kind = "tuned" if is_tuned else "untuned"
    earlier = [untuned_text(name, own) for name, plan in mixtures.plans.items() if (own := untuned_rates(plan))]
    after = f", after the untuned {listed(earlier)}" if earlier else ""
    if first == second:
        return f"at the {kind} learning rate {first}{after}"
    names = mixtures.first.name, mixtures.second.name
    return f"at the {kind} learning rates {first} for {names[0]} and {second} for {names[1]}{after}"


def how_to_get_interactions(design: Design, seeds: Sequence[int]) -> str:
    """Return a sentence on the budget that trains every mixture, or nothing if that is out of reach."""
    if len(design.settings) > MOST_LISTED:
        return ""
    return f"--budget {full_budget(design.settings, seeds)} would train every mixture, and give the interactions too."


def _sentence(found: Findings) -> str:
    opening = f"On {found.where}, {rates_clause(found.mixtures, found.is_tuned)}"
    if found.verdict.faults:
        return f"{opening}, {found.verdict.sentence[0].lower()}{found.verdict.sentence[1:]}"
    clauses = [found.verdict.sentence.removesuffix(".")]
    if found.faults:
        clauses.append(f"there is no verdict on the shares, because {listed([fault.text for fault in found.faults])}")
    else:
        clauses += [*_collapse_clauses(found), _shares_clause(found)]
    return f"{opening}, {'; '.join(clauses)}."


def _collapse_clauses(found: Findings) -> Iterator[str]:
    causes = _significant(found.attribution.collapse_shares)
    for setting, share in causes.items():
        is_second = share.size.value > 0
        cause = found.mixtures.choice(setting, found.mixtures.second if is_second else found.mixtures.first)
        before, after = found.sides(setting)
        harmed, spared = (after, before) if is_second else (before, after)
        counts = f"{collapse_clause(replace(harmed, name='training with it'))}, and without it in {_collapsed(spared)}"
        if found.verdict.is_collapse:  # which has given the onset
            counts = f"{_collapsed(harmed)} runs with it, {_collapsed(spared)} without"
        yield f"{cause} makes it collapse ({counts})"
    if found.mixed.collapses and not causes:
        together = _collapsing_together(found)
        which = f"whenever it has {listed(together)}" if together else "with no one setting as the clear cause"
        yield f"{collapse_clause(found.mixed)}, {which}"


def _collapsing_together(found: Findings) -> list[str]:
    """Return the few values that all collapsed runs have, if no other run has them all. It takes three such runs."""
    collapsed = [mixture for (mixture, _), run in found.outcomes.items() if run.collapse]
    others = [mixture for (mixture, _), run in found.outcomes.items() if not run.collapse]
    shared = [setting for setting in found.design.settings if len({setting in mixture for mixture in collapsed}) == 1]
    is_exact = all((mixture ^ collapsed[0]).intersection(shared) for mixture in others)
    if len(collapsed) < FEWEST_REPEATS or not is_exact or len(shared) > MOST_NAMED_TOGETHER:
        return []
    first, second = found.mixtures.first, found.mixtures.second
    return [found.mixtures.choice(setting, second if setting in collapsed[0] else first) for setting in shared]


def _shares_clause(found: Findings) -> str:
    def named(setting: str) -> str:
        return f"{short_name(setting)} ({found.mixtures.change(setting)})"

    shares, significant = found.attribution.shares, _significant(found.attribution.shares)
    if len(shares) == 1:
        text = f"they differ only in {named(next(iter(shares)))}"
    elif significant:
        text = listed([f"{named(setting)} accounts for {points(share.size)}" for setting, share in significant.items()])
        text += ", and no other share is significant" if len(significant) < len(shares) else ""
    else:
        setting, share = next(iter(shares.items()))
        text = f"no setting's share is significant, and the largest is that of {named(setting)}, {points(share.size)}"
    if found.cut_off:
        text += f", but {', and '.join(confound.text for confound in found.cut_off)}"
    for two, interaction in list(_significant(found.attribution.interactions).items())[:1]:
        text += f"; {listed(list(map(short_name, two)))} interact, by {points(interaction.size)}"
    if any(len(side.judged) < len(side.runs) for side in (found.verdict.first, found.verdict.second)):
        return f"over all runs, those that collapsed included, the gap is {points(found.gap.size)}, and {text}"
    return text


def _rows(found: Findings) -> Iterator[_Row]:
    first, second = found.verdict.second, found.verdict.first
    yield _Row(f"The gap: {second.name} minus {first.name}", found.gap, section=0, sides=(first, second))
    for setting, share in found.attribution.shares.items():
        name = f"{short_name(setting)}: {found.mixtures.change(setting)}"
        yield _Row(name, share, section=1, sides=found.sides(setting))
    for rank, (two, interaction) in enumerate(found.attribution.interactions.items()):
        if rank < SHOWN_INTERACTIONS or interaction.is_significant:
            yield _Row(" × ".join(map(short_name, two)), interaction, section=2)


def _table(found: Findings, rows: Sequence[_Row]) -> Sheet:
    has_collapses = any(run.collapse for run in found.outcomes.values())
    is_valid, entries = not found.verdict.faults, []
    for row in rows:
        verdict = "significant" if row.effect.is_significant else "not significant"
        own = [
            Entry(row.name),
            Entry.difference(row.effect.size, strong=is_valid and row.effect.is_significant),
            Entry(verdict if is_valid else "no verdict"),
        ]
        entries.append([*own, Entry(" → ".join(map(_collapsed, row.sides)))] if has_collapses else own)
    headings = ["", "points", "verdict", "runs that collapse"] if has_collapses else ["", "points", "verdict"]
    return Sheet("shares", f"Shares of the gap on {found.where}", list(map(Heading, headings)), entries)


def _advice(found: Findings) -> Iterator[str]:
    yield f"This took {counted(len(found.outcomes), 'training run')}."
    if left_out := _left_out(found):
        yield f"It left out {listed(left_out)}, which cannot act here."
    if found.design.is_sampled and not found.faults:
        yield from filter(None, [how_to_get_interactions(found.design, found.mixtures.first.seeds)])
    for fault in found.faults:
        yield f"One run in which {replace(fault, runs=0).text} is {fault.cells[0]}."
    fixes = [*(fault.fault.fix for fault in found.faults), *found.verdict.fixes]
    fixes += [confound.fix for confound in found.cut_off]
    yield from dict.fromkeys(fixes)


def _data(found: Findings, sentence: str) -> dict[str, Any]:
    def effect(own: Effect | None) -> dict[str, Any]:
        size = in_points(own.size) if own else dict.fromkeys(["value", "low", "high"])
        return {**size, "real": own is not None and own.is_significant}

    mixtures, attribution = found.mixtures, found.attribution
    collapse_shares = {setting: effect(share) for setting, share in attribution.collapse_shares.items()}
    return {
        "sentence": sentence,
        "learning_rates": {recipe.name: recipe.rate for recipe in (mixtures.first, mixtures.second)},
        "untuned_rates": {name: untuned_rates(plan) for name, plan in mixtures.plans.items()},
        "tuned": found.is_tuned,
        "comparison": found.verdict.to_json(),
        "gap": in_points(found.gap.size),
        "shares": [
            {
                "setting": setting,
                "keys": mixtures.keys[setting],
                **effect(attribution.shares.get(setting)),
                "collapse_share": collapse_shares.get(setting),
            }
            for setting in attribution.shares or found.design.settings
        ],
        "interactions": [{"settings": two, **effect(own)} for two, own in attribution.interactions.items()],
        "collapses": [
            {"cell": run.cell, "settings": sorted(mixture), **asdict(run.collapse)}
            for (mixture, _), run in found.outcomes.items()
            if run.collapse
        ],
        "faults": [fault.to_json() for fault in found.faults],
        "left_out": _left_out(found),
        "sampled": found.design.is_sampled,
        "seeds": found.design.seeds[frozenset()],
        "runs": len(found.outcomes),
        "warnings": [f"Warning: {fault.text}. {fault.fault.fix}" for fault in found.faults],
    }


def _significant(effects: Mapping[Any, Effect]) -> dict[Any, Effect]:
    return {key: effect for key, effect in effects.items() if effect.is_significant}


def _collapsed(side: Side) -> str:
    return f"{len(side.collapses)} of {len(side.runs)}"


def _left_out(found: Findings) -> list[str]:
    return [setting for setting in found.mixtures.keys if setting not in found.design.settings]
