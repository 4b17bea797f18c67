"""Find the cells that the first release made of a local model, and tell the user when none fits.

That release also hashed the notes and logs beside the model. Its hash is part of each cell's identity and folder name,
so those cells keep it. It never stands for other weights, since it covers the model's own files too.
"""

from contextlib import suppress
from pathlib import Path

from ablate.models.source import ModelSource, holds_adapter, model_file_hashes
from ablate.store.folder import CellFolder
from ablate.system.errors import AblateError
from ablate.system.files import file_sha256, json_sha256
from ablate.system.progress import warn

_ALSO_HASHED = ("*.json", "*.txt", "*.jinja")


def revision_in_identity(model: ModelSource, name: str, output_dir: Path) -> str:
    """Return the revision by which the cells in `output_dir` know the model, whose `model.name` is `name`."""
    if model.kind != "folder":
        return model.revision
    cells = _cells_of_local_models(output_dir)
    if not cells or model.revision in cells:
        return model.revision
    for revision in first_release_revisions(model):
        if revision in cells:
            return revision
    if any(_model_name(folder) == name for folders in cells.values() for folder in folders):
        warn(
            f"the cells of {name} in {output_dir} were made from other files than {model.path} holds now, so it gets "
            "new cells. If only the notes or logs in that folder differ, stop this command, delete the new cells, and "
            "put those files back as they were."
        )
    return model.revision


def first_release_revisions(model: ModelSource) -> list[str]:
    """Return the first release's hash of a local model, as it was after each of its notes and logs was written."""
    if holds_adapter(model):  # that release did not start from the merged weights
        return []
    folder = Path(model.path)
    hashes = model_file_hashes(folder)
    notes = [file for pattern in _ALSO_HASHED for file in folder.glob(pattern) if file.name not in hashes]
    revisions = []
    for note in sorted(filter(Path.is_file, notes), key=lambda file: (file.stat().st_mtime_ns, file.name)):
        hashes[note.name] = file_sha256(note)
        revisions.append(json_sha256(hashes))
    return revisions


def _cells_of_local_models(output_dir: Path) -> dict[str, list[CellFolder]]:
    """Return the cells in `output_dir` that have a local model, by the revision in their identity."""
    cells: dict[str, list[CellFolder]] = {}
    for file in output_dir.glob("*/provenance.json"):
        folder = CellFolder(file.parent)
        with suppress(AblateError, OSError, KeyError):  # a damaged cell is reported when its turn comes
            provenance = folder.provenance()
            if provenance["model"]["kind"] == "folder":
                cells.setdefault(provenance["identity"]["model.revision"], []).append(folder)
    return cells


def _model_name(folder: CellFolder) -> str | None:
    with suppress(AblateError, OSError, KeyError):
        return str(folder.config()["model"]["name"])
    return None
