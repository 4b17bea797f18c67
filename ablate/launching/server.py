"""What the fork server imports, once, so that a cell's process starts in milliseconds. Nothing else may import this.

The server computes nothing and never touches a GPU, which is what makes it safe to fork.
"""

import ctypes
import gc
import os
import signal
import sys
from importlib import import_module

from ablate.interrupts import SIGNALS

_PR_SET_PDEATHSIG = 1

# Signals to the whole group are for the sweep and its cells. The server ends with the sweep, even while it imports.
for _number in SIGNALS:
    signal.signal(_number, signal.SIG_IGN)
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # a library's is_available() then leaves CUDA unstarted
gc.disable()  # imports make much that lasts and no garbage
for _module in (
    "ablate.cell",
    "ablate.preflight",
    "torch._dynamo",  # the optimiser would import it in every cell
    "transformers.models.llama.modeling_llama",
    "wandb",
):
    import_module(_module)
gc.freeze()  # else each child's collector would touch, and so copy, all of this
gc.enable()
