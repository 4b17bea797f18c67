"""A stand-in for a CUDA device: CPU tensors whose storage is marked, and which say that they are on `cuda:0`.

ablate takes its CUDA branches on it and computes real numbers. It raises where CUDA would, and counts kernel launches
and the host's waits. It knows nothing of CUDA's kernels, allocator or speed.

`python -m tests.gpu.stand_in ARGUMENTS` is `python -m ablate ARGUMENTS` on it.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo
import transformers.models.llama.modeling_llama
import transformers.models.qwen2.modeling_qwen2  # noqa: F401
from torch import Tensor
from torch.nn.attention.bias import CausalBias
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from trl.kernels import chunked_logprob

from ablate.engines import choice
from ablate.models.device import has_bf16
from ablate.system.paths import CONF

# The libraries above choose their kernels as they are imported, and must see the CPU then.
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
SOURCE = str(CONF.parent / "ablate")
LAUNCH_NOTHING = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "detach", "set_"),
    *("lift_fresh", "promote_types", "_local_scalar_dense"),
}
WAIT_FOR_THE_RESULT = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "masked_scatter_backward",
    "_unique2",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


@dataclass
class Counts:
    """What the device has been asked to do. Every transfer counts as a sync, also one that the host need not await."""

    operations: Counter = field(default_factory=Counter)  # by name
    syncs: Counter = field(default_factory=Counter)  # by the line of ablate that caused them
    memory_fraction: float = 1.0
    creating: bool = False  # tensors that are made from nothing are on the device
    checking: bool = True

    def clear(self):
        self.operations.clear()
        self.syncs.clear()

    def sync(self, cause):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(SOURCE):
            frame = frame.f_back
        self.syncs[f"{cause} at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else cause] += 1


def is_on_gpu(value):
    with torch._C.DisableTorchFunction():
        return isinstance(value, Tensor) and getattr(value.untyped_storage(), "is_on_gpu", False)


def _mark(tensor, on_gpu=True):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().is_on_gpu = on_gpu
    return tensor


def _names_a_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class _Kernels(TorchDispatchMode):
    """Sees each operation after autograd: it checks the devices, marks the results and counts."""

    def __init__(self, counts):
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        counts, keywords, name = self._counts, keywords or {}, operation.overloadpacket.__name__
        if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:  # inference mode leaves these whole
                if (result := operation.decompose(*arguments, **keywords)) is not NotImplemented:
                    return result
        tensors = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, Tensor)]
        if not (any(map(is_on_gpu, tensors)) if tensors else counts.creating):
            return operation(*arguments, **keywords)
        if counts.checking and (on_host := [each for each in tensors if each.dim() and not is_on_gpu(each)]):
            is_index = name in INDEXING and is_on_gpu(tensors[0]) and not any(map(torch.is_floating_point, on_host))
            if not (is_index or name == "copy_"):
                raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got cuda:0 and cpu")
            counts.sync("transfer")
            if name == "copy_":
                return operation(*arguments, **keywords)
        has_mask = name in INDEXING and any(each is not None and each.dtype == torch.bool for each in arguments[1])
        if name in WAIT_FOR_THE_RESULT or has_mask:
            counts.sync(name)
        if not (operation.is_view or name in LAUNCH_NOTHING):
            counts.operations[name] += 1
        result = operation(*arguments, **keywords)
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                _mark(each)
        return result


class _Calls(TorchFunctionMode):
    """Sees each call as it is written: it moves tensors, and does on the CPU what only CUDA has."""

    def __init__(self, counts):
        super().__init__()
        self._counts = counts

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), dict(keywords or {})
        is_gpu_first = bool(arguments) and is_on_gpu(arguments[0])
        if name in ("to", "cpu", "cuda") and isinstance(arguments[0], Tensor):
            return self._move(name, *arguments, **keywords)
        if name == "pin_memory" and not is_gpu_first:
            return arguments[0]
        if is_gpu_first and (special := getattr(self, f"_{name.strip('_')}", None)):
            return special(function, *arguments, **keywords)
        if _names_a_gpu(keywords.get("device")):
            return self._create(function, name, arguments, keywords)
        return function(*arguments, **keywords)

    def _move(self, method, tensor, *arguments, copy=False, **keywords):
        device, dtype = torch.device(method) if method != "to" else None, None
        if method == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **keywords)
            device = arguments[0].device if arguments and isinstance(arguments[0], Tensor) else device
        if tensor.is_meta or (device and device.type == "meta"):
            return torch._C.TensorBase.to(tensor, "meta", dtype)
        moves = bool(device) and _names_a_gpu(device) != is_on_gpu(tensor) and self._counts.checking
        moved = torch._C.TensorBase.to(tensor, dtype or tensor.dtype, copy=copy or moves)
        if moves:
            self._counts.sync("transfer")
        return _mark(moved, _names_a_gpu(device)) if moves else moved

    def _create(self, function, name, arguments, keywords):
        if (generator := keywords.get("generator")) and generator.device.type != "cuda":
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if name in ("tensor", "new_tensor", "as_tensor") and not is_on_gpu(arguments[-1]):
            self._counts.sync("transfer")
        with patch.object(self._counts, "creating", True):
            result = function(*arguments, **keywords | {"device": CPU})
        return _mark(result.clone() if name == "as_tensor" and not is_on_gpu(result) else result)

    def _new_tensor(self, function, *arguments, **keywords):
        return self._create(function, "new_tensor", arguments, keywords)

    def _numpy(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")

    _array = _numpy

    def _tolist(self, function, tensor):
        self._counts.sync("tolist")
        return function(tensor)

    def _setitem(self, function, tensor, index, value):
        with patch.object(self._counts, "checking", self._counts.checking and isinstance(value, Tensor)):
            return function(tensor, index, value)

    def _addmm(self, function, total, left, right, out_dtype=None, **keywords):
        if not out_dtype:
            return function(total, left, right, **keywords)
        with self._as_one_kernel("addmm"):
            return function(total, left.to(out_dtype), right.to(out_dtype), **keywords)

    def _bmm(self, function, left, right, out_dtype=None, **keywords):
        with self._as_one_kernel("bmm"):
            return function(left.to(out_dtype or left.dtype), right.to(out_dtype or right.dtype), **keywords)

    def _rms_norm(self, function, *arguments, **keywords):
        with self._as_one_kernel("rms_norm"):
            return function(*arguments, **keywords)

    def _scaled_dot_product_attention(self, function, queries, keys, values, attn_mask=None, **keywords):
        with patch.object(self._counts, "creating", True), self._as_one_kernel("attention"):
            if isinstance(attn_mask, CausalBias):
                attn_mask = attn_mask._materialize(CPU)
            return function(queries, keys, values, attn_mask, **keywords)

    @contextmanager
    def _as_one_kernel(self, name):
        with patch.object(self._counts, "operations", Counter()):
            yield
        self._counts.operations[name] += 1


def _device_of(tensor):
    with torch._C.DisableTorchFunction():
        real = torch._C.TensorBase.device.__get__(tensor)
    return GPU if real == CPU and is_on_gpu(tensor) else real


def _causal_bias(cls, *_):
    with _disable_current_modes(), torch._C.DisableTorchFunction():  # torch cannot make a subclass under a mode
        return Tensor._make_subclass(cls, torch.empty(0))


@contextmanager
def stand_in_gpu(memory=80e9, capability=(9, 0)):
    """Give this thread one GPU for the block, and yield its counts. Capability 7.5 is a T4, which lacks bf16."""
    counts, backward, clip = Counts(), torch.autograd._engine_run_backward, torch.nn.utils.clip_grad_norm_

    def run_backward(*arguments, **keywords):  # autograd takes function modes off the stack
        with patch.object(counts, "creating", any(map(is_on_gpu, arguments[0]))), _Calls(counts):
            return backward(*arguments, **keywords)

    def unchecked(function):  # these group tensors by the devices that C++ sees
        return patch.object(counts, "checking", False)(function)

    properties = SimpleNamespace(total_memory=memory, major=capability[0], minor=capability[1], uuid="stand-in")
    cuda = {
        **{"is_available": lambda: True, "device_count": lambda: 1, "current_device": lambda: 0},
        **{"get_device_name": lambda *_: "stand-in GPU", "get_device_properties": lambda *_: properties},
        **{"is_bf16_supported": lambda **_: capability >= (8, 0), "is_current_stream_capturing": lambda: False},
        **dict.fromkeys(["set_device", "empty_cache", "synchronize", "manual_seed_all"], lambda *_: None),
        "set_per_process_memory_fraction": lambda fraction, _: setattr(counts, "memory_fraction", fraction),
    }
    where = {
        "device": property(_device_of),
        "is_cuda": property(lambda tensor: _device_of(tensor) == GPU),
        "is_cpu": property(lambda tensor: _device_of(tensor) == CPU),
    }
    with ExitStack() as stack:
        stack.callback(has_bf16.cache_clear)
        for each in (
            patch.multiple(torch.cuda, **cuda),
            patch.multiple(Tensor, **where),
            patch.object(torch.autograd, "_engine_run_backward", run_backward),
            patch.multiple(torch.nn.utils, clip_grad_norm_=unchecked(clip)),
            patch.object(CausalBias, "__new__", _causal_bias),
            patch.object(checkpoint, "_infer_device_type", lambda *_: "cpu"),  # whose random state it saves
            patch.object(chunked_logprob, "_TRITON_AVAILABLE", False),  # its kernels need the real thing
            patch.object(choice, "find_spec", lambda _: None),  # and so does vLLM
            _Calls(counts),
            _Kernels(counts),
        ):
            stack.enter_context(each)
        yield counts


def _on_the_stand_in(task):
    with stand_in_gpu():
        return task()


def main():
    """Run the command line, with the stand-in in this process and in each one that a sweep forks."""
    from ablate.__main__ import main
    from ablate.sweep.launchers import local

    forked = local.ForkedProcess
    with patch.object(local, "ForkedProcess", lambda task, *rest: forked(partial(_on_the_stand_in, task), *rest)):
        _on_the_stand_in(main)


if __name__ == "__main__":
    from tests.gpu import stand_in  # under this name, a forked process can import what it is sent

    stand_in.main()
