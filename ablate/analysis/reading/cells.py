"""Read each cell's config, results and metrics. A damaged or unfinished cell never hides the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ablate.analysis.reading.names import usual_parts
from ablate.analysis.reading.stages import CellStage, read_stages, without_stage
from ablate.config.schema import labelled, staged_name
from ablate.store.folder import CellFolder, NewerFormatError, Row
from ablate.store.health import Fault, Health, health, training_faults
from ablate.store.outdated import outdated_reason
from ablate.store.outdated_scores import with_flaw, without_replaced
from ablate.store.state import read_state
from ablate.store.status import status
from ablate.store.training_names import is_plain, training_name
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256

_TEMPLATE_KWARGS = "prompt.chat_template_kwargs."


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
    stages: tuple[CellStage, ...] = ()  # none where its identity is not on record
    recipe: str | None = None  # the name of its recipe's file, if its settings change in its run
    copied_steps: int = 0  # that it took from another cell
    forked_from: str | None = None  # the name of the cell that `fork` was given
    parent_seeds: frozenset[int] = frozenset()  # all that the study has of that cell, and of those before it

    @cached_property
    def is_plain(self) -> bool:
        """Whether it has one stage, and anneals nothing."""
        return is_plain(self.identity)

    @property
    def second_model_tokens(self) -> int:
        """The tokens that training ran through a teacher or a critic, counted once for each pass."""
        return round(sum(row.get(name) or 0 for row in self.metrics for name in ("teacher_tokens", "critic_tokens")))

    @property
    def generated_tokens(self) -> list[int]:
        """The tokens that each step has generated, steps that it shares with other cells included. SFT has none."""
        return [
            (row.get("tokens") or 0) if stage.source == "rollouts" else 0
            for stage in self.stages
            for row in self.metrics[stage.first_step - 1 : None if stage is self.stages[-1] else stage.last_step]
        ]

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
    cells = _with_parent_seeds(_with_missing_stops(_with_comparable_stages(_with_comparable_settings(cells))))
    known = list({json_sha256(cell.identity): cell for cell in cells if cell.identity}.values())
    return [cell if cell.identity else _with_inferred_settings(cell, known) for cell in cells], read_errors


def without_path(error: Exception, folder: CellFolder) -> str:
    """Return the error's message without the cell's parent path, since reports are shared with others."""
    return str(error).replace(str(folder.path), folder.path.absolute().name)


def _read(folder: CellFolder) -> Cell:
    state, result, provenance = status(folder), folder.result(), folder.provenance()
    queued = {} if provenance else read_state(folder).queued_as
    config = folder.config() if (folder.path / "config.yaml").is_file() else queued.get("config", {})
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
    problems = (provenance or queued).get("inputs", {}).get("problems")
    stages = read_stages(identity, config or queued, str(objective), problems) if identity else ()
    return Cell(
        name=folder.path.absolute().name,
        model=str(model),
        objective=labelled(training_name(str(objective), identity), label),
        seed=int(seed),
        state=state.state,
        evaluations=tuple(map(checked_entry, entries)),
        identity=identity,
        settings={key: value for stage in stages for key, value in stage.listed.items()},
        runs=tuple(provenance.get("runs", ())),
        metrics=folder.metrics(),
        folder=folder,
        step_evaluations=tuple(map(checked_entry, folder.step_evaluations())),
        diverged=read_state(folder).diverged,
        stages=stages,
        recipe=None if is_plain(identity) else _recipe_name(config),
        copied_steps=provenance.get("continues_after", 0),
        forked_from=provenance.get("forked_from"),
    )


def _recipe_name(config: Row) -> str | None:
    """Return the name of a config's recipe. A file that is named after an objective keeps its extension."""
    if not config.get("recipe"):
        return None
    file = Path(config["recipe"])
    return labelled(file.name if usual_parts(file.stem) else file.stem, config.get("label"))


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


def _with_comparable_stages(cells: Sequence[Cell]) -> list[Cell]:
    """Give a later stage its value of each key that only other cells of its name change there."""
    keys: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        keys[cell.objective].update(key for key in cell.settings if key.startswith("then."))
    found = []
    for cell in cells:
        unchanged: dict[str, Any] = {}
        for stage in cell.stages[1:]:
            in_effect = {**stage.settings, "restart": [], "repeat": 1}
            own = [key for key in keys[cell.objective] if key.startswith(stage.prefix)]
            unchanged |= {key: in_effect[without_stage(key)] for key in own if without_stage(key) in in_effect}
        found.append(replace(cell, settings={**unchanged, **cell.settings}))
    return found


def _with_parent_seeds(cells: Sequence[Cell]) -> list[Cell]:
    """Tell each fork which seeds there were to choose from."""
    by_name, found = {cell.name: cell for cell in cells}, []
    for cell in cells:
        ancestors = [cell]
        while (parent := by_name.get(ancestors[-1].forked_from or "")) and parent not in ancestors:
            ancestors.append(parent)
        seeds = {other.seed for parent in ancestors[1:] for other in cells if other.identity == parent.identity}
        found.append(replace(cell, parent_seeds=frozenset(seeds)))
    return found


def checked_entry(entry: Row) -> Row:
    """Validate an evaluation's entry in result.json, and fill in its optional fields."""
    if not (entry["n"] > 0 and 0 <= entry["accuracy"] <= 1):
        raise ValueError(f"{entry['benchmark']} needs an n above 0 and an accuracy from 0 to 1")
    return {"problems": entry["n"], "total": entry["n"], "partial": False, **entry}


def _with_inferred_settings(cell: Cell, known: Sequence[Cell]) -> Cell:
    """Give a cell that has not started the settings of a known one, if its hash shows it to be another seed of that."""
    for other in known:
        if cell.name.endswith(json_sha256({**other.identity, "seed": cell.seed})[:8]):
            return replace(cell, identity=other.identity, settings=other.settings, stages=other.stages)
    return cell
