"""Read each cell's config, results and metrics. A damaged or unfinished cell never hides the others."""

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


def read_cells(folders: Sequence[CellFolder]) -> tuple[list[Cell], list[str]]:
    """Return the cells that can be read, and a message for each folder that cannot."""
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
    """Return the error's message without the cell's parent path, since reports are shared with others."""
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
    """Return the settings that an RL cell's identity omits while they have their default value."""
    unset: dict[str, Any] = dict.fromkeys(["reward.functions", "objective.importance_cap"])
    unset |= dict.fromkeys(f"objective.{key}" for key in FUNCTIONS)
    unset |= {"objective.max_rounds": 1} if identity.get("objective.selection") == "mixed" else {}
    unset |= {"objective.overlong_share": 0.0} if "objective.baseline" in identity else {}
    return unset | ({"objective.kl_in": "loss"} if identity.get("objective.kl_coef") else {})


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
