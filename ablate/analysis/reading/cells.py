"""The small files of each cell. One that is damaged or unfinished never hides the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ablate.config.keys import flatten
from ablate.config.schema import labelled
from ablate.objectives.parts import FUNCTIONS
from ablate.store.folder import CellFolder, NewerFormatError, Row
from ablate.store.status import status
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    model: str
    objective: str
    seed: int
    state: str = "done"
    evaluations: tuple[Row, ...] = ()  # the finished ones, oldest first
    identity: Mapping[str, Any] = field(default_factory=dict)  # without the seed. Empty where it is not on record
    settings: Mapping[str, Any] = field(default_factory=dict)  # the identity, and the keys that chose the data
    runs: tuple[Row, ...] = ()  # the circumstances of the processes that worked on it
    metrics: Sequence[Row] = ()
    folder: CellFolder | None = None


def read_cells(folders: Sequence[CellFolder]) -> tuple[list[Cell], list[str]]:
    """And a sentence on each folder that is left out."""
    cells, read_errors = [], []
    for folder in folders:
        try:
            cells.append(_read(folder))
        except NewerFormatError:
            raise
        except (AblateError, OSError) as error:
            read_errors.append(f"{folder.path.name} is left out: {without_path(error, folder)}")
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            read_errors.append(f"{folder.path.name} is left out: its files are not those of a cell ({error!r}).")
    known = list({json_sha256(cell.identity): cell for cell in cells if cell.identity}.values())
    return [cell if cell.identity else _with_inferred_settings(cell, known) for cell in cells], read_errors


def without_path(error: Exception, folder: CellFolder) -> str:
    """A report is sent to others, who need not know where the cells lie."""
    return str(error).replace(str(folder.path), folder.path.absolute().name)


def _read(folder: CellFolder) -> Cell:
    state, result, provenance = status(folder), folder.result(), folder.provenance()
    config = folder.config() if (folder.path / "config.yaml").is_file() else {}
    identity = dict(provenance.get("identity", {}))
    identity.pop("seed", None)
    names: tuple[Any, ...] = state.model, state.objective, None, state.seed
    if result:
        names = result["model"], result["objective"], result.get("label"), result["seed"]
    elif config:
        names = config["model"]["name"], config["objective"]["name"], config.get("label"), config["seed"]
    model, objective, label, seed = names
    # `benchmarks` alone is enough for a result that another program wrote.
    entries = result.get("evaluations") or [
        {"benchmark": name, **scores} for name, scores in result.get("benchmarks", {}).items()
    ]
    data = flatten(config.get("data", {}), "data.") if "data.content" in identity else {}
    unset = _omitted_defaults(identity) if "reward.version" in identity else {}
    unset |= {"prompt.example": None} if identity else {}
    return Cell(
        *(folder.path.absolute().name, str(model), labelled(str(objective), label), int(seed), state.state),
        evaluations=tuple(map(checked_entry, entries)),
        identity=identity,
        settings=unset | identity | data,
        runs=tuple(provenance.get("runs", ())),
        metrics=folder.metrics(),
        folder=folder,
    )


def _omitted_defaults(identity: Row) -> dict[str, Any]:
    """What an identity with rollouts leaves out while it has its usual value."""
    unset: dict[str, Any] = dict.fromkeys(["reward.functions", "objective.importance_cap"])
    unset |= dict.fromkeys(f"objective.{key}" for key in FUNCTIONS)
    unset |= {"objective.max_rounds": 1} if identity.get("objective.selection") == "mixed" else {}
    unset |= {"objective.overlong_share": 0.0} if "objective.baseline" in identity else {}
    return unset | ({"objective.kl_in": "loss"} if identity.get("objective.kl_coef") else {})


def checked_entry(entry: Row) -> Row:
    if not (entry["n"] > 0 and 0 <= entry["accuracy"] <= 1):
        raise ValueError(f"{entry['benchmark']} needs an n above 0 and an accuracy from 0 to 1")
    return {"problems": entry["n"], "total": entry["n"], "partial": False, **entry}


def _with_inferred_settings(cell: Cell, known: Sequence[Cell]) -> Cell:
    """A cell that has not started has only its hash. That shows whether it is another seed of one that has."""
    for other in known:
        if cell.name.endswith(json_sha256({**other.identity, "seed": cell.seed})[:8]):
            return replace(cell, identity=other.identity, settings=other.settings)
    return cell
