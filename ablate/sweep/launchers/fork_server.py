"""What the fork server imports, once, so that a cell's process starts in milliseconds. Nothing else may import this.

The server computes nothing and never touches a GPU, which is what makes it safe to fork.
"""

import ctypes
import gc
import os
import signal
import sys
from importlib import import_module
from tempfile import TemporaryDirectory

from ablate.store.provenance import circumstances
from ablate.system import signals
from ablate.tracking.client import temporary_files_in

_PR_SET_PDEATHSIG = 1


def _leave(*_: object) -> None:
    try:
        _scratch.cleanup()
    finally:
        os._exit(0)


# Signals to the whole group are for the sweep and its cells. The server ends with the sweep, even while it imports.
signals.ignore()
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # a library's is_available() then leaves CUDA unstarted
gc.disable()  # imports make much that lasts and no garbage
circumstances()  # cached, so that a cell records the code that it runs and not what is on the disk days later
from ablate.internals.of_torch import COMPILER_MODULE  # noqa: E402  # torch must see the settings above
from ablate.internals.of_transformers import prepare_loading  # noqa: E402

for _module in (
    "ablate.cell.run",
    "ablate.sweep.preflight",
    COMPILER_MODULE,  # the optimiser would import it in every cell
    "transformers.models.llama.modeling_llama",
    "transformers.models.qwen2.modeling_qwen2",
    "transformers.models.qwen2.tokenization_qwen2",
    "rich.progress",
):
    import_module(_module)
prepare_loading()
_scratch = TemporaryDirectory()
if sys.platform == "linux":  # the long imports are over, so a handler runs at once
    signal.signal(signal.SIGRTMIN, _leave)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGRTMIN)
with temporary_files_in(_scratch.name):
    import_module("wandb")
gc.freeze()  # else each child's collector would touch, and so copy, all of this
gc.enable()
