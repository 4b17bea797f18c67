"""Faults of a machine with a GPU, which would otherwise show minutes into a cell, or as a week on the CPU."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from ablate.system.errors import AblateError, first_line

DEVICE_FILES = Path("/dev")
_OR_THE_CPU = "To run on the CPU all the same, set device=cpu."


def check_no_gpu_is_missed() -> None:
    """Raise if this process is given a GPU, although torch says that CUDA is not available."""
    if count := torch.cuda.device_count():  # it asks NVML, which works with any driver
        raise AblateError(
            f"torch {torch.__version__} counts {count} GPUs but cannot start CUDA {torch.version.cuda}, most likely "
            f"because NVIDIA's driver is too old. Update it, or install a torch for an older CUDA. {_OR_THE_CPU}"
        )
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
    if not torch.version.cuda and not is_hidden and any(DEVICE_FILES.glob("nvidia[0-9]*")):
        raise AblateError(
            f"This machine has a GPU, but torch {torch.__version__} is built without CUDA. "
            f"Run `make install-gpu` in ablate's folder. {_OR_THE_CPU}"
        )


def check_gpu(device: torch.device, uses_triton: bool) -> None:
    """Raise unless a kernel runs on this GPU, and Triton, if it is to be used, can build its launchers."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        raise AblateError(
            f"torch {torch.__version__} cannot compute on this GPU: {first_line(error)}. Check that nothing else holds "
            f"it, and that the driver and this build of torch support it. {_OR_THE_CPU}"
        ) from error
    if uses_triton and find_spec("triton") and (missing := _missing_for_triton()):
        raise AblateError(f"Triton compiles the kernels of TRL and vLLM as a cell runs, and it needs {missing}.")


def _missing_for_triton() -> str | None:
    """Look where triton.runtime.build looks."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "a C compiler. Install gcc, or load its module, or set CC to one that exists"
    if not (header := Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")).is_file():
        return f"{header}. Install Python's headers, which Debian and Ubuntu call python3-dev"
    return None
