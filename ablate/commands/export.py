"""`python -m ablate export CELL_DIR --out DIR`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from ablate.store.folder import CellFolder, cell_folders
from ablate.system.errors import AblateError
from ablate.system.progress import say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate export", description="Write a merged model, its tokenizer and a card.")
    parser.add_argument("cell", type=Path, help="one cell's folder")
    parser.add_argument("--out", type=Path, required=True, help="a folder that is new or empty")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32", help="of the saved weights")
    parser.add_argument("--step", type=int, help="an adapter that train.keep_adapter_every kept, in place of the last")
    options = parser.parse_args(arguments)
    folder, out = _cell(options.cell.expanduser()), options.out.expanduser().resolve()
    adapter = _adapter(folder, options.step)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AblateError(f"{options.out} exists and is not an empty folder. Choose another --out.")
    if out == Path.cwd():  # it is replaced whole, which would pull it from under the shell
        raise AblateError("--out is the working folder. Name a folder inside it.")

    from ablate.cell.export import export  # brings torch

    export(folder, adapter, out, options.dtype, None if adapter.parent == folder.path else options.step)
    say(f"Wrote {options.out}: the merged model, its tokenizer, and a model card that shows how to prompt it.")


def _cell(path: Path) -> CellFolder:
    folders = cell_folders(path)
    if folders[0].path != path:
        raise AblateError(f"{path} is a folder of cells. Give one of them, such as {folders[0].path}.")
    folders[0].check_format()
    return folders[0]


def _adapter(folder: CellFolder, step: int | None) -> Path:
    identity = folder.provenance().get("identity", {})
    finetune = identity.get("model.finetune", "lora")
    if identity.get("objective.source") == "none":
        raise AblateError(f"{folder.path} is the untrained model, so there is nothing to merge. Give a trained cell.")
    if step is not None and step != folder.last_step():
        if not folder.weights(finetune, step).is_dir():
            kept = sorted(
                int(path.name.removeprefix("step-")) for path in folder.weights(finetune, step).parent.glob("step-*")
            )
            raise AblateError(
                f"{folder.path} kept no adapter of step {step}. "
                + (f"Choose from: {', '.join(map(str, kept))}." if kept else "Drop --step.")
            )
        return folder.weights(finetune, step)
    if not identity or not folder.is_trained():
        raise AblateError(f"{folder.path} has not finished training. Run its command again, and then export it.")
    return folder.weights(finetune)
