"""Where a cell runs, and in which precision."""

import torch

from ablate.errors import AblateError


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise AblateError("device=cuda, but torch sees no GPU. Install a CUDA build of torch, or use device=auto.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the GPU has it in hardware. On most CPUs fp32 is several times faster."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if name == "bfloat16" or (name == "auto" and native_bf16) else torch.float32


def describe(device: torch.device, dtype: torch.dtype) -> dict[str, str | int]:
    """What decides the rounding of a run."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    return {"device": name, "dtype": str(dtype).removeprefix("torch."), "threads": torch.get_num_threads()}
