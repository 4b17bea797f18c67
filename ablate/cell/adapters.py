"""Read a cell's stored adapters or full models. Damage is found by their checksums, and mended from the checkpoint."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ablate.models.trainable import Trainable
from ablate.store.folder import CellFolder
from ablate.system import files
from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.training import checkpoints


def read_adapter(folder: CellFolder, adapter: Path, step: int, trainable: Trainable) -> dict[str, Tensor]:
    """Return the weights that were saved after `step`. An adapter without a checksum is held against the checkpoint."""
    stored, checksum = _stored_weights(adapter, trainable), adapter / files.CHECKSUM
    if (
        stored
        and checksum.is_file()
        and checksum.read_bytes() == files.checksum_line(adapter / trainable.weights_file).encode()
    ):
        return stored
    if not (saved := _checkpoint_weights(folder, step, trainable)):
        if stored and not checksum.is_file():
            return stored
        raise AblateError(
            f"{adapter} is damaged, and there is no sound checkpoint of step {step} to write it again from. "
            "Restore either one, or choose another output_dir to train the cell again."
        )
    if not (stored and all(torch.equal(stored[name], saved[name]) for name in saved)):
        warn(f"{adapter} was damaged, and is written again from the checkpoint of step {step}.")
        with files.atomic_write(adapter / trainable.weights_file) as draft:
            save_file(saved, draft, {"format": "pt"})
    return saved


def _stored_weights(adapter: Path, trainable: Trainable) -> dict[str, Tensor] | None:
    """Return an adapter's tensors, unless they cannot be read. PEFT would pass over missing ones in silence."""
    shapes = {name: tensor.shape for name, tensor in trainable.as_saved(trainable.named_parameters).items()}
    with suppress(OSError, ValueError, SafetensorError):
        tensors = load_file(adapter / trainable.weights_file)
        if {name: tensor.shape for name, tensor in tensors.items()} == shapes:
            return tensors
    return None


def _checkpoint_weights(folder: CellFolder, step: int, trainable: Trainable) -> dict[str, Tensor] | None:
    with suppress(FileNotFoundError, SafetensorError, checkpoints.DamagedCheckpointError):
        if (checkpoint := checkpoints.load(folder.checkpoint(step))).step == step:
            return trainable.as_saved(
                {name: checkpoint.tensors[f"{name}/weight"] for name in trainable.named_parameters}
            )
    return None
