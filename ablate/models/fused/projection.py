"""The linear layers of the fast paths, forward and backward, with their adapters or without."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.models.fused.cpu import fastest_products
from ablate.models.fused.elementwise import UNCHANGED, Cheap
from ablate.system import signals

FEW_ROWS = 48
SMALL_LAYER = 2**19  # weights. Copies of larger ones would cost too much memory


@dataclass(frozen=True)
class _Adapter:
    """A [rank, in] and B [out, rank]. Beside bf16 weights they multiply in bf16, and their gradients add up in fp32."""

    a: Tensor
    b: Tensor
    scale: float
    parameters: tuple[Parameter, Parameter]


@dataclass(frozen=True)
class _Linear:
    weight: Tensor
    bias: Tensor | None
    adapter: _Adapter | None = None


class Projection:
    """x Wᵀ + s·(x Aᵀ) Bᵀ for layers that read the same x [N, in]. Their outputs stand side by side."""

    def __init__(self, linears: Sequence[_Linear]) -> None:
        self._linears, self._widths = linears, [len(linear.weight) for linear in linears]

    def __call__(self, x: Tensor, prepare: Cheap = UNCHANGED) -> Tensor:
        """Of `prepare(x)`, which is not kept: the backward pass makes it again. That saves a third of the memory."""
        return _Projected.apply(x, prepare, self) if x.requires_grad else self.forward(prepare.forward(x))[0]

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """And x Aᵀ of each adapter."""
        y, narrows = empty(x, sum(self._widths)), []
        with fastest_products(x):
            for linear, out in zip(self._linears, self._parts(y), strict=True):
                if linear.bias is None:
                    torch.mm(x, linear.weight.T, out=out)
                else:
                    torch.addmm(linear.bias, x, linear.weight.T, out=out)
                if adapter := linear.adapter:
                    narrows.append(torch.mm(x, adapter.a.T, out=empty(x, len(adapter.a))))
                    out.addmm_(narrows[-1], adapter.b.T, alpha=adapter.scale)
        return y, narrows

    def backward(self, x: Tensor, narrows: Sequence[Tensor], of_y: Tensor) -> Tensor:
        """From the gradient of y to that of x. Those of A and B go straight into their `.grad`, without a copy."""
        of_x, narrow = torch.empty_like(x), iter(narrows)
        with fastest_products(x):
            for place, (linear, of_out) in enumerate(zip(self._linears, self._parts(of_y), strict=True)):
                of_x.addmm_(of_out, linear.weight, beta=min(place, 1))
                if adapter := linear.adapter:
                    of_narrow = of_out @ adapter.b
                    of_x.addmm_(of_narrow, adapter.a, alpha=adapter.scale)
                    _add_gradient(adapter.parameters[0], of_narrow.T, x, adapter.scale)
                    _add_gradient(adapter.parameters[1], of_out.T, next(narrow), adapter.scale)
        return of_x

    def _parts(self, y: Tensor) -> Sequence[Tensor]:
        return y.split_with_sizes(self._widths, dim=1) if len(self._widths) > 1 else [y]


class _Projected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, prepare: Cheap, projection: Projection) -> Tensor:
        y, narrows = projection.forward(prepare.forward(x))
        ctx.prepare, ctx.projection = prepare, projection
        ctx.save_for_backward(x, *narrows)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        x, *narrows = ctx.saved_tensors
        prepared, backward = ctx.prepare.again(x.detach())
        return backward(ctx.projection.backward(prepared, narrows, gradients[0])), None, None


def frozen(*layers: Any) -> Projection:
    """Without the adapter: the reference policy."""
    return Projection([_Linear(layer.weight, layer.bias) for layer in layers])


def adapted(*layers: Any) -> Projection:
    return Projection([_Linear(layer.weight, layer.bias, _adapter(layer)) for layer in layers])


def merged(*layers: Any) -> Projection:
    """Small layers become one copy of W + s·B A, with no gradient. Only in fp32: bf16 would round most of B A away."""
    if any(layer.weight.dtype != torch.float32 or layer.weight.numel() > SMALL_LAYER for layer in layers):
        return adapted(*layers)
    weight = torch.cat([layer.weight for layer in layers])
    for layer, rows in zip(layers, weight.split([len(layer.weight) for layer in layers]), strict=True):
        if adapter := _adapter(layer):
            rows.addmm_(adapter.b, adapter.a, alpha=adapter.scale)
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return Projection([_Linear(weight, bias)])


@contextmanager
def merged_in_place(layers: Iterable[Any]) -> Iterator[None]:
    """Larger layers hold W + s·B A themselves for a while, where the adapter is over a fifth of their work.

    Only weights that were stored in bf16. They wait in that form, in half a copy's memory, and come back bit for bit.
    """
    waiting = []
    try:
        for layer in layers:
            if (adapter := _adapter(layer)) and (stored := _as_stored(layer.weight, adapter)) is not None:
                waiting.append((layer, stored, adapter.scale))
                layer.weight.data.addmm_(adapter.b, adapter.a, alpha=adapter.scale)
                layer.scaling["default"] = 0.0
        yield
    finally:
        with signals.uncut():
            for layer, stored, scale in waiting:
                layer.weight.data.copy_(stored)
                layer.scaling["default"] = scale


def _as_stored(weight: Tensor, adapter: _Adapter) -> Tensor | None:
    pays = SMALL_LAYER < weight.numel() < 4 * (adapter.a.numel() + adapter.b.numel())
    if not (pays and weight.is_cpu and weight.dtype == torch.float32):
        return None
    stored = weight.bfloat16()
    return stored if weight.equal(stored.float()) else None


def empty(like: Tensor, width: int) -> Tensor:
    """[N, width], with as many rows as `like`."""
    # A CPU multiplies a few rows over twice as fast if they lie column by column. Only the engine runs in inference
    # mode: the trainer's passes must round alike, with a gradient or without.
    by_column = (rows := like.shape[0]) <= FEW_ROWS and like.is_cpu and torch.is_inference_mode_enabled()
    return like.new_empty_strided((rows, width), (1, rows) if by_column else (width, 1))


def _adapter(layer: Any) -> _Adapter | None:
    if not hasattr(layer, "lora_A") or not layer.scaling["default"]:
        return None
    a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    dtype = layer.weight.dtype
    return _Adapter(a.detach().to(dtype), b.detach().to(dtype), layer.scaling["default"], (a, b))


def _add_gradient(parameter: Parameter, left: Tensor, right: Tensor, scale: float) -> None:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    if parameter.dtype == left.dtype:
        parameter.grad.addmm_(left, right, alpha=scale)
    else:
        parameter.grad.add_(left @ right, alpha=scale)
