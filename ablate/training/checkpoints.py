"""A checkpoint is a safetensors file, so it is written whole or not at all, and loading it runs no code.

It holds the `state_dict` of each named part of the training, under keys that begin with the part's name and a hyphen.
The trainer's keys have no such prefix. The learning rate, the problems and all random numbers follow from the step.

A sharded checkpoint has one more file for each rank, with its rows of each tensor. The main file names them, and is
written last. Their rows are joined as they are read, so any number of ranks can go on from it.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ablate.system.distributed import World
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write

WHOLE_VERSION, SHARDED_VERSION = 1, 2
TRAINER = "trainer"


class Stateful(Protocol):
    """A part of the training whose state is checkpointed."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None: ...


class DamagedCheckpointError(Exception):
    """A checkpoint cannot be trusted. The one before it may still be."""


@dataclass(frozen=True)
class Checkpoint:
    """The state of the training after a step."""

    step: int
    tensors: Mapping[str, Tensor]
    lines: Mapping[str, int]  # how many each of the cell's logs had after the step


@dataclass(frozen=True)
class StoredTensors(Mapping[str, Tensor]):
    """The tensors in some files, each of which is read whole only when it is asked for."""

    files: Sequence[Path]  # in the order of their rows

    def __getitem__(self, name: str) -> Tensor:
        parts = []
        for file in self.files:
            with safe_open(file, "pt") as stored:
                parts.append(stored.get_tensor(name))
        return torch.cat(parts) if parts[0].dim() else parts[0].clone()

    def __iter__(self) -> Iterator[str]:
        with safe_open(self.files[0], "pt") as stored:
            yield from stored.keys()

    def __len__(self) -> int:
        return sum(1 for _ in self)


def state_of(parts: Mapping[str, Stateful]) -> dict[str, Tensor]:
    """Return the tensors of all parts, under a checkpoint's keys."""
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        prefix = "" if name == TRAINER else f"{name}-"
        tensors |= {prefix + key: tensor for key, tensor in part.state_dict().items()}
    return tensors


def restore(parts: Mapping[str, Stateful], tensors: Mapping[str, Tensor]) -> None:
    """Give each part its own of a checkpoint's tensors."""
    states: dict[str, dict[str, Tensor]] = {name: {} for name in parts}
    for key, tensor in tensors.items():
        name, _, own_key = key.partition("-")
        if name in parts:
            states[name][own_key] = tensor
        else:
            states[TRAINER][key] = tensor
    for name, part in parts.items():
        part.load_state_dict(states[name])


def save(checkpoint: Checkpoint, file: Path) -> None:
    _write(checkpoint.tensors, {"step": checkpoint.step, "lines": checkpoint.lines}, WHOLE_VERSION, file)


def save_sharded(checkpoint: Checkpoint, file: Path, world: World) -> None:
    """Save a checkpoint of which each rank holds its own rows. All ranks call this, and must see the same folder."""
    name = f"{file.stem}.rank-{world.rank}-of-{world.size}{file.suffix}"
    checksum = _write(checkpoint.tensors, {"step": checkpoint.step}, SHARDED_VERSION, file.with_name(name))
    shards = world.all_gather([name, checksum])
    if world.is_main:
        if missing := [name for name, _ in shards if not file.with_name(str(name)).exists()]:
            raise AblateError(
                f"Another rank has written {missing[0]}, and rank 0 cannot see it. With train.sharding=fsdp, "
                "output_dir must be on a disk that all nodes share."
            )
        _write({}, {"step": checkpoint.step, "lines": checkpoint.lines, "shards": shards}, SHARDED_VERSION, file)


def load(file: Path) -> Checkpoint:
    """Open a checkpoint, and verify the checksums of all its files."""
    try:
        facts, shards = _verified(file)[0], []
        for name, checksum in facts.get("shards", ()):
            shards.append(shard := file.with_name(name))
            if not shard.exists() or _verified(shard)[1] != checksum:
                raise ValueError(f"its shard {name} is missing, or is another checkpoint's")
        return Checkpoint(facts["step"], StoredTensors(shards or [file]), facts["lines"])
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(first_line(error)) from error


def _write(tensors: Mapping[str, Tensor], facts: Mapping[str, object], version: int, file: Path) -> int:
    """Write one file, and return its checksum."""
    tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
    checksum = _checksum(facts, tensors)
    with atomic_write(file) as draft:
        save_file(tensors, draft, {"ablate": json.dumps({"format_version": version, **facts, "crc32": checksum})})
    return checksum


def _verified(file: Path) -> tuple[dict[str, Any], int]:
    """Return the facts in a file's header and its checksum, or raise if that is wrong."""
    with safe_open(file, "pt") as stored:
        facts = dict(json.loads(stored.metadata()["ablate"]))
        if facts.pop("format_version") > SHARDED_VERSION:
            raise AblateError(f"{file} was written by a newer ablate. Upgrade, or choose another output_dir.")
        checksum = facts.pop("crc32")
        if _checksum(facts, {name: stored.get_tensor(name) for name in stored.keys()}) != checksum:  # noqa: SIM118
            raise ValueError("its checksum is wrong")
    return facts, checksum


def _checksum(facts: Mapping[str, object], tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps([facts, sorted(tensors)], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():  # a shard may be empty
            checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
