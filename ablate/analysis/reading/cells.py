"""Read each cell's config, results and metrics. A damaged or unfinished cell never hides the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ablate.config.keys import SETTINGS, flatten
from ablate.config.schema import labelled, staged_name
from ablate.store.folder import CellFolder, NewerFormatError, Row
from ablate.store.health import Fault, Health, health, training_faults
from ablate.store.identity import omitted_settings
from ablate.store.outdated import outdated_reason
from ablate.store.outdated_scores import with_flaw, without_replaced
from ablate.store.state import read_state
from ablate.store.status import status
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256

_TEMPLATE_KWARGS = "prompt.chat_template_kwargs."
# Two exceptions to listing a neutral setting wherever it has an effect. Both decide which rows are compared.
# A user's loss is compared with the row that has these neutral, although it replaces them.
_REPLACED_BY_OWN_LOSS = ("objective.surrogate_function", "objective.tokens", "objective.importance_cap")
# SFT serves as the reference for RL whatever RL has for these.
_NOT_LISTED_FOR_SFT = (
    "objective.surrogate_function",
    "objective.loss_function",
    "objective.dual_clip",
    "objective.kl_in",
)


@dataclass(frozen=True, eq=False)
class Cell:
    """One model × objective × data × seed, as its folder or a row of a score table records it."""

    name: str
    model: str
    objective: str
    seed: int
    state: str = "done"
    evaluations: tuple[Row, ...] = ()  # the finished ones, oldest first
    identity: Mapping[str, Any] = field(default_factory=dict)  # without the seed. Empty where it is not on record
    settings: Mapping[str, Any] = field(default_factory=dict)  # the identity, and the keys that chose the data
    runs: tuple[Row, ...] = ()  # the provenance of each process that worked on it
    metrics: Sequence[Row] = ()
    folder: CellFolder | None = None
    step_evaluations: tuple[Row, ...] = ()  # those of `eval.every`, each with its step
    diverged: bool = False

    def health(self, evaluations: Sequence[Row] = ()) -> Health:
        """Return the health of its training and of these evaluations."""
        data = self.settings.get("data.name", "")
        return self._health_in_training.with_evaluations(evaluations, self.metrics, self.identity, data)

    @cached_property
    def _health_in_training(self) -> Health:
        own = health(self.metrics, self.identity, (), self.diverged)
        if reason := self.folder and outdated_reason(self.folder):
            return own.with_faults([Fault(reason, "Move its folder away, and train it again.")])
        return own

    @cached_property
    def training_faults(self) -> list[Fault]:
        return training_faults(self.metrics, self.identity)


def read_cells(folders: Sequence[CellFolder]) -> tuple[list[Cell], list[str]]:
    """Return the cells that can be read, and a message for each folder that cannot."""
    cells, read_errors = [], []
    for folder in folders:
        try:
            cells.append(cell := _read(folder))
            read_errors += _unlisted_answers(cell, folder)
        except NewerFormatError:
            raise
        except (AblateError, OSError) as error:
            read_errors.append(f"{folder.path.name} is left out: {without_path(error, folder)}")
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            read_errors.append(f"{folder.path.name} is left out: its files are not those of a cell ({error!r}).")
    cells = _with_missing_stops(_with_comparable_settings(cells))
    known = list({json_sha256(cell.identity): cell for cell in cells if cell.identity}.values())
    return [cell if cell.identity else _with_inferred_settings(cell, known) for cell in cells], read_errors


def without_path(error: Exception, folder: CellFolder) -> str:
    """Return the error's message without the cell's parent path, since reports are shared with others."""
    return str(error).replace(str(folder.path), folder.path.absolute().name)


def _read(folder: CellFolder) -> Cell:
    state, result, provenance = status(folder), folder.result(), folder.provenance()
    config = folder.config() if (folder.path / "config.yaml").is_file() else {}
    queued = {} if provenance else read_state(folder).queued_as
    identity = dict((provenance or queued).get("identity", {}))
    identity.pop("seed", None)
    names: tuple[Any, ...] = state.model, state.objective, None, state.seed
    if result:
        names = result["model"], result["objective"], result.get("label"), result["seed"]
    elif config:
        names = (
            config["model"]["name"],
            staged_name(config["objective"]["name"], config.get("then")),
            config.get("label"),
            config["seed"],
        )
    model, objective, label, seed = names
    # `benchmarks` alone is enough for a result that another program wrote.
    entries = result.get("evaluations") or [
        {"benchmark": name, **scores} for name, scores in result.get("benchmarks", {}).items()
    ]
    entries = without_replaced([with_flaw(folder, entry) for entry in entries])
    data = flatten((config or queued).get("data", {}), "data.") if "data.content" in identity else {}
    data = {key: value for key, value in data.items() if value != {}}
    if "reward.conversational" in identity:  # a user's function sees the other columns too, so the hash covers them
        data |= {
            "data.columns": identity["data.content"],
            "data.content": (provenance or queued).get("inputs", {}).get("problems"),
        }
    return Cell(
        *(folder.path.absolute().name, str(model), labelled(str(objective), label), int(seed), state.state),
        evaluations=tuple(map(checked_entry, entries)),
        identity=identity,
        settings=_neutral_settings(identity) | identity | data,
        runs=tuple(provenance.get("runs", ())),
        metrics=folder.metrics(),
        folder=folder,
        step_evaluations=tuple(map(checked_entry, folder.step_evaluations())),
        diverged=read_state(folder).diverged,
    )


def _unlisted_answers(cell: Cell, folder: CellFolder) -> list[str]:
    """Name the answer files that result.json does not list, as after copying one output folder over another."""
    listed = {entry.get("file") for entry in folder.result().get("evaluations", ())}
    files = [name for each in sorted(folder.path.glob("eval/*.jsonl")) if (name := f"eval/{each.name}") not in listed]
    if not files or cell.state != "done":
        return []
    return [
        f"{cell.name} holds answers that its result.json does not list, and they are left out: {', '.join(files)}. "
        "They may be of another copy of the cell. Run the command of that evaluation again to have it counted."
    ]


def _with_missing_stops(cells: Sequence[Cell]) -> list[Cell]:
    """Mark as `eval.stop=[]` what an earlier release let run on, where the same prompts now get a default stop."""

    def asked(cell: Cell, entry: Row) -> tuple[Any, ...]:
        return cell.model, cell.settings.get("prompt.chat_template"), entry.get("prompts")

    stopped = {asked(cell, entry) for cell in cells for entry in cell.evaluations if entry.get("default_stop")}
    marked = []
    for cell in cells:
        entries = [{"stop": [], **entry} if asked(cell, entry) in stopped else entry for entry in cell.evaluations]
        marked.append(replace(cell, evaluations=tuple(entries)))
    return marked


def _with_comparable_settings(cells: Sequence[Cell]) -> list[Cell]:
    """Fill in the settings that some cells' identities leave out, so that only real differences show."""

    def source(cell: Cell) -> str:
        data = {key: value for key, value in cell.settings.items() if key.startswith("data.") and value is not None}
        return json_sha256(data | {"data.content": None, "data.columns": None, "data.bad_rows": None})

    kwargs = dict.fromkeys(key for cell in cells for key in cell.identity if key.startswith(_TEMPLATE_KWARGS))
    contents: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        if content := cell.settings.get("data.content"):
            contents[source(cell)].add(content)
    found = []
    for cell in cells:
        settings = {**kwargs, **cell.settings} if cell.identity else {}
        # An earlier release did not record the problems' own hash. Other cells with the same data settings have it.
        if "data.columns" in settings and not settings["data.content"]:
            alike = contents[source(cell)]
            settings["data.content"] = min(alike) if len(alike) == 1 else settings["data.columns"]
        found.append(replace(cell, settings=settings))
    return found


def _neutral_settings(identity: Row) -> dict[str, Any]:
    """Return the settings that the report lists for a cell although its identity leaves them out."""
    omitted, source = omitted_settings(identity) if identity else {}, identity.get("objective.source")
    if source == "rollouts":
        return omitted | {key: SETTINGS[key].neutral for key in _REPLACED_BY_OWN_LOSS}
    return {key: value for key, value in omitted.items() if key not in _NOT_LISTED_FOR_SFT}


def checked_entry(entry: Row) -> Row:
    """Validate an evaluation's entry in result.json, and fill in its optional fields."""
    if not (entry["n"] > 0 and 0 <= entry["accuracy"] <= 1):
        raise ValueError(f"{entry['benchmark']} needs an n above 0 and an accuracy from 0 to 1")
    return {"problems": entry["n"], "total": entry["n"], "partial": False, **entry}


def _with_inferred_settings(cell: Cell, known: Sequence[Cell]) -> Cell:
    """Give a cell that has not started the settings of a known one, if its hash shows it to be another seed of that."""
    for other in known:
        if cell.name.endswith(json_sha256({**other.identity, "seed": cell.seed})[:8]):
            return replace(cell, identity=other.identity, settings=other.settings)
    return cell
