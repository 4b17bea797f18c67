"""Where a cell runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import psutil
import torch

from ablate.models.fused.cpu import NARROW, prefers_onednn
from ablate.models.gpu_checks import check_no_gpu_is_missed
from ablate.models.gpu_driver import driver_of
from ablate.system.errors import AblateError

CORES = torch.get_num_threads()  # before any cell changes it. It follows OMP_NUM_THREADS
MAX_THREADS = 16
OVERFLOW_IN_FP16 = ("gemma2", "gemma3", "gemma3_text", "glm4")  # the model types that vLLM refuses in it
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Hardware:
    """A device, with the facts that decide what can run on it."""

    device: torch.device
    memory: float  # in bytes
    capability: tuple[int, int] = (0, 0)  # CUDA's compute capability
    has_bf16: bool = False
    driver: int | None = None  # the major version of NVIDIA's, if it is known
    is_exclusive: bool = False  # whether only one process can use it at a time

    @classmethod
    def of(cls, device: torch.device) -> "Hardware":
        if device.type == "cpu":
            return cls(device, min(psutil.virtual_memory().total, _container_limit()))
        gpu = torch.cuda.get_device_properties(device)
        driver = driver_of(str(gpu.uuid))
        return cls(
            device=device,
            memory=gpu.total_memory,
            capability=(gpu.major, gpu.minor),
            has_bf16=has_bf16(device),
            driver=driver.version,
            is_exclusive=driver.is_exclusive,
        )

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def dtype(self, name: str, model_type: str = "") -> torch.dtype:
        """Return the dtype for `model.dtype`. `auto` is bf16 on a GPU, else fp16 if the model allows it, else fp32."""
        has_fp16 = self.is_gpu and model_type not in OVERFLOW_IN_FP16
        usual = "bfloat16" if self.has_bf16 else "float16" if has_fp16 else "float32"
        return cast(torch.dtype, getattr(torch, usual if name == "auto" else name))

    def share(self, cells_per_gpu: int) -> float:
        """Return the bytes that one cell may use."""
        return self.memory / cells_per_gpu if self.is_gpu else self.memory


USUAL_GPU = Hardware(torch.device("cuda"), 80e9, (9, 0), has_bf16=True)  # assumed of a cluster's nodes


def choose_device(name: str, index: int = 0) -> torch.device:
    """Return the device for the key `device`. `index` is the local rank."""
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        check_no_gpu_is_missed()
        if name == "cuda":
            raise AblateError("device=cuda, but torch sees no GPU. Install a CUDA build of torch, or use device=auto.")
        return torch.device("cpu")
    if index >= (count := torch.cuda.device_count()):
        raise AblateError(
            f"Each process of a cell needs a GPU of its own, and torch sees {count} here for {index + 1} processes. "
            "Start fewer, or check CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)


@cache
def has_bf16(device: torch.device) -> bool:
    """Return whether the device is a GPU that computes in bf16 without emulation."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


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
            "set train.gradient_checkpointing=true and engine.sleep=true, lower train.micro_batch_tokens, or use "
            "train.sharding=fsdp with more processes. None of these changes the experiment."
        ) from error


def free_memory() -> float:
    """Return the bytes of the host's memory that new processes may take."""
    return min(float(psutil.virtual_memory().available), _container_limit())


def _container_limit() -> float:
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        return float(CONTAINER_LIMIT.read_text())
    return float("inf")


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
