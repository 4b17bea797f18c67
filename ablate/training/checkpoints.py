"""A checkpoint is one safetensors file, so it is written whole or not at all, and loading it runs no code.

It holds the trainable weights, any that lag behind, and the optimiser's state. The learning rate, the problems and all
random numbers follow from the step, so that is the whole position.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write

CHECKPOINT_VERSION = 1


class DamagedCheckpointError(Exception):
    """A checkpoint cannot be trusted. The one before it may still be."""


@dataclass(frozen=True)
class Checkpoint:
    """The trainer's state after a step."""

    step: int
    tensors: Mapping[str, Tensor]
    lines: Mapping[str, int]  # how many each of the cell's logs had after the step


def save(checkpoint: Checkpoint, file: Path) -> None:
    tensors = {name: tensor.cpu() for name, tensor in checkpoint.tensors.items()}
    facts = {"step": checkpoint.step, "lines": checkpoint.lines}
    header = {"format_version": CHECKPOINT_VERSION, **facts, "crc32": _checksum(facts, tensors)}
    with atomic_write(file) as draft:
        save_file(tensors, draft, {"ablate": json.dumps(header)})


def load(file: Path) -> Checkpoint:
    """Read a checkpoint, and verify its checksum."""
    try:
        with safe_open(file, "pt") as stored:
            header = json.loads(stored.metadata()["ablate"])
            if header["format_version"] > CHECKPOINT_VERSION:
                raise AblateError(f"{file} was written by a newer ablate. Upgrade, or choose another output_dir.")
            tensors = {name: stored.get_tensor(name).clone() for name in stored.keys()}  # noqa: SIM118
        facts = {"step": header["step"], "lines": header["lines"]}
        if _checksum(facts, tensors) != header["crc32"]:
            raise ValueError("its checksum is wrong")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(first_line(error)) from error
    return Checkpoint(header["step"], tensors, header["lines"])


def _checksum(facts: Mapping[str, object], tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps([facts, sorted(tensors)], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
