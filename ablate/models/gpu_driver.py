"""What NVIDIA's driver says of a GPU, and torch does not. Asking takes no hold on the GPU."""

import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

MPS_FOLDER = "/tmp/nvidia-mps"  # unless CUDA_MPS_PIPE_DIRECTORY names another
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Driver:
    """The driver of one GPU."""

    version: int | None = None  # the major one, if it is known
    is_exclusive: bool = False  # whether only one process can use the GPU at a time


@cache
def driver_of(uuid: str) -> Driver:
    """Ask nvidia-smi about the GPU with torch's `uuid`. A part of a GPU (MIG) is not listed, so the first counts."""
    command = ["nvidia-smi", "--query-gpu=uuid,compute_mode,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS).stdout
        gpus = [line.split(", ") for line in listed.splitlines()]
        _, mode, version = next((gpu for gpu in gpus if gpu[0].endswith(uuid)), gpus[0])
        major = int(version.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return Driver()
    has_mps = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", MPS_FOLDER), "control").exists()  # its clients are one
    return Driver(version=major, is_exclusive=mode == "Exclusive_Process" and not has_mps)
