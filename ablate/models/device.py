"""Where a cell runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from ablate.models.fused.cpu import NARROW, prefers_onednn
from ablate.system.errors import AblateError

CORES = torch.get_num_threads()  # before any cell changes it. It follows OMP_NUM_THREADS
MAX_THREADS = 16


def choose_device(name: str, index: int = 0) -> torch.device:
    """Return the device for the key `device`. `index` is the local rank."""
    if name == "cuda" and not torch.cuda.is_available():
        raise AblateError("device=cuda, but torch sees no GPU. Install a CUDA build of torch, or use device=auto.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if index >= (count := torch.cuda.device_count()):
        raise AblateError(
            f"Each process of a cell needs a GPU of its own, and torch sees {count} here for {index + 1} processes. "
            "Start fewer, or check CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype for `model.dtype`. `auto` is bf16 only on a GPU that has it: CPUs are faster in fp32."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if name == "bfloat16" or (name == "auto" and native_bf16) else torch.float32


def is_out_of_memory(error: RuntimeError) -> bool:
    """Recognise a failed allocation. Only torch's CUDA allocator has a class for it, and the others have words."""
    words = ("can't allocate memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(each in str(error) for each in words)


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise AblateError(
            "Out of memory. For generation lower engine.batch_tokens, or with vLLM engine.memory_share. For the update "
            "set train.gradient_checkpointing=true and engine.sleep=true. None of these changes the experiment."
        ) from error


def total_memory(device: torch.device) -> float:
    """Return the device's memory in bytes."""
    return float(
        torch.cuda.get_device_properties(device).total_memory
        if device.type == "cuda"
        else psutil.virtual_memory().total
    )


def capacity() -> tuple[int, int]:
    """Return the cores and the GPUs that this process may use."""
    return CORES, torch.cuda.device_count()


def usual_threads(hidden_size: int, processes: int = 1) -> int:
    """Return a rank's threads. They follow the model and the machine alone, so a cell rounds alike in any sweep."""
    return 1 if hidden_size < NARROW else max(min(CORES // processes, MAX_THREADS), 1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def describe(device: torch.device, dtype: torch.dtype) -> dict[str, object]:
    """Return the facts about the device that decide a run's rounding."""
    facts: dict[str, object] = {"device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"}
    if device.type == "cpu":
        facts |= {"cpu_kernels": torch.backends.cpu.get_cpu_capability(), "prefers_onednn": prefers_onednn()}
    return facts | {"dtype": str(dtype).removeprefix("torch."), "threads": torch.get_num_threads()}
