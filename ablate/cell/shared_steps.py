"""Cells whose first steps are equal share them: a cell starts from the latest checkpoint of any that agrees with it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from glob import escape
from pathlib import Path

from ablate.cell.plan import Plan
from ablate.config.keys import SETTINGS, flatten
from ablate.config.timeline import Timeline
from ablate.setting import Affects
from ablate.store.folder import READ_LENGTH, CellFolder, Row
from ablate.store.questions import TUNING
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256

_ROUNDING = [key for key, setting in SETTINGS.items() if setting.affects is Affects.ROUNDING]


@dataclass(frozen=True)
class Start:
    """Another cell's checkpoint, which this one would have reached too."""

    step: int
    folder: CellFolder


def possible_starts(plan: Plan) -> list[Start]:
    """Return the checkpoints beside the cell from which it could go on, the latest first. None is opened.

    Of those of one step, a fork takes its own cell's. Another run of the same settings may have rounded otherwise.
    """
    if plan.folder.checkpoint_steps() or not plan.needs_training():
        return []
    pattern = f"*-s{escape(str(plan.config.seed))}-{'[0-9a-f]' * 8}"
    beside = [CellFolder(path) for folder in (_home(plan), _home(plan) / TUNING) for path in folder.glob(pattern)]
    others = {*beside, *filter(None, [plan.parent])} - {plan.folder}
    starts = [start for other in others for start in _starts_in(other, plan)]
    return sorted(starts, key=lambda start: (-start.step, start.folder != plan.parent, start.folder.path))


def _home(plan: Plan) -> Path:
    """Return the output folder, to which the cells that a question tunes on belong too."""
    folder = plan.folder.path.parent
    return folder.parent if folder.name == TUNING else folder


def _starts_in(other: CellFolder, plan: Plan) -> Iterator[Start]:
    try:
        steps, provenance = other.checkpoint_steps(), other.provenance()
        if not steps or "identity" not in provenance:
            return
        reads_length = plan.may_read_length and provenance.get(READ_LENGTH, True)
        shared = plan.timeline.steps_shared_with(Timeline.of(provenance["identity"]), reads_length)
        has_same_inputs = provenance.get("inputs", plan.inputs) == plan.inputs
        if not (shared and has_same_inputs and _may_share(plan, provenance["identity"], other.config())):
            return
        evaluated = {(entry["step"], entry["key"]) for entry in other.step_evaluations()}
    except (AblateError, OSError):  # another cell's trouble must not fail this one
        return
    # Whatever this cell is to keep on the way must be there too.
    lacking = [step for step in plan.keeping_steps() if not other.weights(plan.config.model.finetune, step).is_dir()]
    wanted = [(step, evaluation.key) for step in plan.evaluation_steps() for evaluation in plan.step_evaluations]
    lacking += [step for step, key in wanted if (step, key) not in evaluated]
    yield from (Start(step, other) for step in steps if step <= min([shared, *lacking]))


def _may_share(plan: Plan, identity: Row, config: Row) -> bool:
    """Return False where a label asks for training again, whether to repeat a cell or to try another engine."""
    if identity == plan.identity:
        return False
    ours, theirs = flatten(asdict(plan.config)), flatten(config)
    return theirs.get("label") == ours["label"] or all(theirs.get(key, ours[key]) == ours[key] for key in _ROUNDING)


def trunks(plans: Sequence[Plan]) -> list[dict[int, Plan]]:
    """Return the work that comes before a sweep's cells, so that no two of them train the same steps.

    It comes in rounds, each with some of the plans by their index. Such a plan pauses where the last of the others
    branches off, and keeps a checkpoint wherever one does.
    """
    alike: dict[tuple[Path, str], dict[CellFolder, int]] = defaultdict(dict)
    for index, plan in enumerate(plans):
        if plan.needs_training():
            beginning = json_sha256(plan.timeline.stages[0].settings)
            alike[_home(plan), beginning].setdefault(plan.folder, index)
    rounds: dict[int, dict[int, Plan]] = defaultdict(dict)
    for group in alike.values():
        if len(group) > 1:
            for number, paused in enumerate(_rounds({index: plans[index] for index in group.values()})):
                rounds[number] |= paused
    return [rounds[number] for number in sorted(rounds)]


def _rounds(plans: dict[int, Plan]) -> Iterator[dict[int, Plan]]:
    reached = {index: step_at_hand(plan) for index, plan in plans.items()}
    may_start_elsewhere = [index for index, plan in plans.items() if not plan.folder.checkpoint_steps()]
    branches = {
        index: {other: branching_step(plans[other], plan) for other in may_start_elsewhere if other != index}
        for index, plan in plans.items()
    }

    def served_by(index: int) -> dict[int, int]:
        return {other: step for other, step in branches[index].items() if step > max(reached[index], reached[other])}

    while any(map(served_by, plans)):
        paused, busy = {}, set[int]()
        for index in sorted(plans, key=lambda index: -max(served_by(index).values(), default=0)):
            if index not in busy and (served := served_by(index)) and busy.isdisjoint(served):
                paused[index] = replace(plans[index], branching_steps=tuple(sorted(set(served.values()))))
                reached |= served | {index: max(served.values())}
                busy |= {index, *served}
        yield paused


def step_at_hand(plan: Plan) -> int:
    """Return the step after which the cell can go on, from its own checkpoint or from another cell's."""
    return max([*plan.folder.checkpoint_steps(), *(start.step for start in possible_starts(plan))], default=0)


def branching_step(plan: Plan, trunk: Plan) -> int:
    """Return the last step that the two share and with which a stage of either ends. A warm-up is not worth a wait."""
    is_beside = _home(plan) == _home(trunk)
    shared = plan.timeline.steps_shared_with(trunk.timeline, plan.may_read_length) if is_beside else 0
    ends = [stage.last_step for stage in (*plan.timeline.stages, *trunk.timeline.stages) if stage.last_step <= shared]
    return max(ends) if ends and _may_share(plan, trunk.identity, asdict(trunk.config)) else 0
