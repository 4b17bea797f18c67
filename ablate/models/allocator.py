"""Memory for tensors on a CPU. torch takes it straight from malloc, whose defaults suit neither of our phases."""

import ctypes
import platform

from transformers import PreTrainedModel

from ablate.models.fused.cpu import NARROW

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3


def keep_freed_memory() -> None:
    """Otherwise each large tensor goes back to the kernel, and the next one takes a fault for every page."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_M_MXFAST, 0)  # small freed chunks then merge with their neighbours at once


def return_freed_memory(model: PreTrainedModel) -> None:
    """Between passes. The holes that one leaves seldom fit the next one's tensors, and would add up to a gigabyte."""
    is_large = model.config.get_text_config().hidden_size >= NARROW  # a small model would only pay for the faults
    if _GLIBC and is_large and model.device.type == "cpu":
        _GLIBC.malloc_trim(0)
