"""A cell's health: its collapse, which is a result, and the faults that make its accuracy say nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ablate.store.collapse import Collapse, is_broken
from ablate.store.folder import Row
from ablate.store.late_collapse import find_late_collapse
from ablate.store.phases import collapse_in, phases

MAX_FAILED = 0.05  # the share of answers that the grader or a reward may fail on
MAX_CUT_OFF = 0.5
MAX_TOOL_ERRORS = 0.2  # of the calls. A model that is learning a tool may well give it some bad values
FIRST_JUDGED_STEP = 10  # of a cell that is still training

READS_TRUE_LABELS = (
    "reads the true labels to select or weigh its samples, although reward.correct=0. "
    "So it is no control without the correctness signal."
)


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a cell."""

    text: str  # follows the cell's name in a sentence
    fix: str


@dataclass(frozen=True)
class Health:
    """What a cell's training and some of its evaluations show."""

    collapse: Collapse | None
    faults: tuple[Fault, ...]

    def with_evaluations(self, entries: Sequence[Row], steps: Sequence[Row], identity: Row, data: str) -> "Health":
        """Return the health with what these evaluations show, of a cell that was trained on `data`."""
        collapse = self.collapse or _late_collapse(entries, steps, identity, data)
        faults = [*self.faults, *(fault for entry in entries for fault in evaluation_faults(entry))]
        return Health(collapse, ()).with_faults(faults)

    def with_faults(self, faults: Sequence[Fault]) -> "Health":
        """Return the health with these faults too, but for those that are symptoms of its collapse."""
        own = [fault for fault in faults if not (self.collapse and fault in SYMPTOMS)]
        return Health(self.collapse, tuple(dict.fromkeys([*self.faults, *own])))

    @property
    def summary(self) -> str:
        """The collapse and the faults as one line, or "ok"."""
        collapse = [self.collapse.text] if self.collapse else []
        return "; ".join([*collapse, *(fault.text for fault in self.faults)]) or "ok"


NO_GRADIENT = Fault(
    "never had a gradient",
    "If the rewards in samples.jsonl are all alike, try a higher train.max_new_tokens, more prompts per step, or "
    "another model.",
)
SELECTED_NOTHING = Fault(
    "selected nothing to train on", "If the grader cannot judge this task, set reward.verifier to a function that can."
)
TRAINING_ERRORS = Fault("had many grader errors in training", "Correct the verifier, and train again.")
NAN_REWARDS = Fault("had many NaN rewards", "Return a number, or None where the reward does not apply.")
TRAINING_CUT_OFF = Fault("was mostly cut off in training", "Raise train.max_new_tokens.")
BUDGET_UNSPENT = Fault("ran out of steps before it had spent train.max_tokens", "Set train.steps=null.")
EVALUATION_ERRORS = Fault("had many grader errors in evaluation", "The same command grades those answers again.")
EVALUATION_CUT_OFF = Fault("was mostly cut off in evaluation", "Raise eval.max_new_tokens.")
TOOL_ERRORS = Fault(
    "had many tool errors",
    "Read them in samples.jsonl or in the answers, and correct the tool or raise env.timeout. A tool that only rejects "
    "the model's input should return that as text, and not raise it.",
)
GAME_ERRORS = Fault(
    "had many episodes that ended in an error",
    "Read them in samples.jsonl or in the answers, and correct the environment or raise env.timeout.",
)
NOT_FINITE_UNTRAINED = Fault("gave an infinity or a NaN before any training", "Try model.dtype=float32.")
# Too high a learning rate can cause these in a sound set-up.
SYMPTOMS = (TRAINING_CUT_OFF, EVALUATION_CUT_OFF, BUDGET_UNSPENT, NO_GRADIENT, SELECTED_NOTHING)


def health(steps: Sequence[Row], identity: Row, evaluations: Sequence[Row], diverged: bool, data: str = "") -> Health:
    """Return a cell's health, from its metrics and its entries in result.json. `data` names its training set."""
    collapse = collapse_in(phases(steps, identity), diverged)
    faults = [NOT_FINITE_UNTRAINED] if diverged and not collapse else training_faults(steps, identity)
    return Health(collapse, ()).with_faults(faults).with_evaluations(evaluations, steps, identity, data)


def _late_collapse(entries: Sequence[Row], steps: Sequence[Row], identity: Row, data: str) -> Collapse | None:
    """Return a collapse that only the evaluations show, against the first steps of the run's last phase."""
    begun = phases(steps, identity)
    last, has_one_data_set = begun[-1], len({phase.identity.get("data.content") for phase in begun}) == 1
    if not (last.starts_fairly or is_broken(last.steps)):
        return None
    return last.in_the_run(find_late_collapse(last.steps, last.identity, data if has_one_data_set else "", entries))


def training_faults(steps: Sequence[Row], identity: Row) -> list[Fault]:
    """Return the faults that the metrics of all steps so far show, in any phase of the run."""
    budget = identity.get("train.max_tokens")
    is_spent = budget and sum(row["tokens"] for row in steps) >= budget
    faults = []
    for phase in phases(steps, identity):
        if phase.steps and (is_spent or len(phase.steps) >= min(phase.identity["train.steps"], FIRST_JUDGED_STEP)):
            faults += _faults_of_phase(phase.steps, phase.identity)
    if steps and budget and not is_spent and len(steps) >= identity.get("train.steps", 0):
        faults.append(BUDGET_UNSPENT)
    return list(dict.fromkeys(faults))


def _faults_of_phase(steps: Sequence[Row], identity: Row) -> list[Fault]:
    def always_zero(metric: str) -> bool:
        return all(row.get(metric) == 0 for row in steps)

    def share(*metrics: str) -> float:
        rollouts = sum(row["tokens"] / row["length"] for row in steps if row.get("length") and row.get("tokens"))
        return sum(row.get(metric) or 0 for row in steps for metric in metrics) / rollouts if rollouts else 0.0

    calls = sum(row.get("tool_calls") or 0 for row in steps)
    tool_errors = sum((row.get("tool_calls") or 0) * (row.get("tool_error_share") or 0) for row in steps)
    # Without any advantage, rounding can still give the KL term a gradient. A user's own loss may need no advantage.
    has_own_loss = "objective.loss_function" in identity or "objective.surrogate_function" in identity
    found = {
        SELECTED_NOTHING: always_zero("selected_share"),
        NO_GRADIENT: always_zero("grad_norm") or (always_zero("advantage_share") and not has_own_loss),
        TRAINING_ERRORS: share("grader_errors", "grader_timeouts") > MAX_FAILED,
        NAN_REWARDS: share("nan_rewards") > MAX_FAILED,
        TRAINING_CUT_OFF: fmean(row.get("truncated_share") or 0 for row in steps) > MAX_CUT_OFF,
        TOOL_ERRORS: tool_errors > MAX_TOOL_ERRORS * calls,
        GAME_ERRORS: fmean(row.get("ended_error_share") or 0 for row in steps) > MAX_FAILED,
    }
    return [fault for fault, has_it in found.items() if has_it]


def evaluation_faults(entry: Row) -> list[Fault]:
    """Return the faults of one evaluation, from its entry in result.json."""
    found = {
        EVALUATION_ERRORS: entry.get("errors", 0) + entry.get("timeouts", 0) > MAX_FAILED * entry["n"],
        Fault(entry.get("flaw", ""), "Run its command again."): "flaw" in entry,
        EVALUATION_CUT_OFF: entry.get("truncated", 0) > MAX_CUT_OFF * entry["n"],
        TOOL_ERRORS: entry.get("tool_errors", 0) > MAX_TOOL_ERRORS * entry.get("tool_calls", 0),
        GAME_ERRORS: entry.get("endings", {}).get("error", 0) > MAX_FAILED * entry["n"],
    }
    return [fault for fault, has_it in found.items() if has_it]
