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
IF_NOTES_WERE_ADDED = "If you have only added notes or logs there, `touch` those files before any new cell starts."


def revision_in_identity(model: ModelSource, output_dir: Path) -> str:
    """Return the revision by which the cells in `output_dir` know the model."""
    if model.kind != "folder":
        return model.revision
    cells = _cells_of_local_models(output_dir)
    if not cells or model.revision in cells:
        return model.revision
    for revision in first_release_revisions(model):
        if revision in cells:
            return revision
    if any(model.path in paths for paths in cells.values()):
        warn(
            f"the cells of {model.path} in {output_dir} were made from other files than that folder holds now, so it "
            f"gets new cells. {IF_NOTES_WERE_ADDED}"
        )
    return model.revision


def first_release_revisions(model: ModelSource) -> list[str]:
    """Return the first release's hash of a local model, as it was after each of its notes and logs was written.

    A copy may have lost the order of their writing, so the hashes without any one of them follow.
    """
    if holds_adapter(model):  # that release did not start from the merged weights
        return []
    folder = Path(model.path)
    hashes = model_file_hashes(folder)
    notes = [file for pattern in _ALSO_HASHED for file in folder.glob(pattern) if file.name not in hashes]
    revisions = []
    for note in sorted(filter(Path.is_file, notes), key=lambda file: (file.stat().st_mtime_ns, file.name)):
        hashes[note.name] = file_sha256(note)
        revisions.append(json_sha256(hashes))
    for note in notes:
        revisions.append(json_sha256({name: value for name, value in hashes.items() if name != note.name}))
    return revisions


def _cells_of_local_models(output_dir: Path) -> dict[str, set[str]]:
    """Return the paths of the local models that have cells in `output_dir`, by the revision in their identity."""
    paths: dict[str, set[str]] = {}
    for file in output_dir.glob("*/provenance.json"):
        with suppress(AblateError, OSError, KeyError):  # a damaged cell is reported when its turn comes
            provenance = CellFolder(file.parent).provenance()
            if provenance["model"]["kind"] == "folder":
                paths.setdefault(provenance["identity"]["model.revision"], set()).add(provenance["model"]["path"])
    return paths
