"""The linear layers of the fast paths, forward and backward, with their adapters or without."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.internals.of_torch import packed_linear, packed_weight
from ablate.models.device import has_bf16
from ablate.models.fused.cpu import empty_rows, fastest_matmul
from ablate.models.fused.elementwise import IDENTITY, Elementwise
from ablate.models.masters import gradient_of

SMALL_LAYER = 2**19  # weights
PACKED_FOR_ROWS = 64


@dataclass(frozen=True)
class _Adapter:
    """LoRA's A [rank, in] and B [out, rank]. They multiply in the model's dtype, and their gradients add in fp32."""

    a: Tensor
    b: Tensor
    scale: float
    parameters: tuple[Parameter, Parameter]


@dataclass(frozen=True)
class _Block:
    """One adapter's B, with the outputs that it adds to and the rows of the stacked A that it reads."""

    b: Tensor
    scale: float
    outputs: slice
    ranks: slice
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class _Linear:
    """One or several layers as a single matrix product, with the A of their adapters stacked in another."""

    weight: Tensor
    bias: Tensor | None
    a: Tensor | None = None
    blocks: Sequence[_Block] = ()
    trained: Any = None  # the layer, if its own weight and bias are trained


class Projection:
    """Linear layers that read the same x [N, in]. Their outputs x Wᵀ + s·(x Aᵀ) Bᵀ stand side by side."""

    def __init__(self, linears: Sequence[_Linear]) -> None:
        self._linears, self._widths = linears, [len(linear.weight) for linear in linears]

    def __call__(self, x: Tensor, prepare: Elementwise = IDENTITY) -> Tensor:
        """Project `prepare(x)`, which the backward pass recomputes. Not keeping it saves a third of the memory."""
        return _Projected.apply(x, prepare, self) if x.requires_grad else self.forward(prepare.forward(x))[0]

    def added_to(self, residual: Tensor, x: Tensor, prepare: Elementwise = IDENTITY) -> Tensor:
        """Return `residual` plus the projection. Generation on a GPU adds within the product, which saves a launch."""
        (linear,) = self._linears
        if not (x.is_cuda and torch.is_inference_mode_enabled() and linear.bias is None):
            return self(x, prepare).add_(residual)
        prepared = prepare.forward(x)
        residual.addmm_(prepared, linear.weight.T)
        return _add_adapter(residual, prepared, linear)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the output, and x Aᵀ of each adapter."""
        y, lora_hidden = empty_rows(x, sum(self._widths)), []
        with fastest_matmul(x):
            for linear, out in zip(self._linears, self._parts(y), strict=True):
                if linear.bias is None:
                    torch.mm(x, linear.weight.T, out=out)
                else:
                    torch.addmm(linear.bias, x, linear.weight.T, out=out)
                if linear.a is not None:
                    lora_hidden.append(hidden := torch.mm(x, linear.a.T, out=empty_rows(x, len(linear.a))))
                    for block in linear.blocks:
                        out[:, block.outputs].addmm_(hidden[:, block.ranks], block.b.T, alpha=block.scale)
        return y, lora_hidden

    def backward(self, x: Tensor, lora_hidden: Sequence[Tensor], grad_y: Tensor) -> Tensor:
        """Return the gradient of x. Those of the weights are added straight into their `.grad`, so no hook fires."""
        grad_x, hiddens = torch.empty_like(x), iter(lora_hidden)
        with fastest_matmul(x):
            for index, (linear, grad_out) in enumerate(zip(self._linears, self._parts(grad_y), strict=True)):
                grad_x.addmm_(grad_out, linear.weight, beta=min(index, 1))
                if layer := linear.trained:
                    _add_gradient(layer.weight, grad_out.T, x, 1.0)
                    if layer.bias is not None:
                        gradient_of(layer.bias).add_(grad_out.sum(dim=0, dtype=torch.float32))
                if linear.a is not None:
                    grad_hidden = torch.empty_like(hidden := next(hiddens))
                    for block in linear.blocks:
                        (a, b), grad_own = block.parameters, grad_out[:, block.outputs]
                        _add_gradient(a, torch.mm(grad_own, block.b, out=grad_hidden[:, block.ranks]).T, x, block.scale)
                        _add_gradient(b, grad_own.T, hidden[:, block.ranks], block.scale)
                    grad_x.addmm_(grad_hidden, linear.a, alpha=linear.blocks[0].scale)
        return grad_x

    def differentiated_parameters(self) -> list[Parameter]:
        """Return the weights to which `backward` gives a gradient."""
        trained = [each for linear in self._linears if linear.trained for each in linear.trained.parameters()]
        return [*trained, *(each for linear in self._linears for block in linear.blocks for each in block.parameters)]

    def _parts(self, y: Tensor) -> Sequence[Tensor]:
        return y.split_with_sizes(self._widths, dim=1) if len(self._widths) > 1 else [y]


class _PackedProjection(Projection):
    """A projection for inference on a CPU, from a copy of the weight in oneDNN's layout."""

    def __init__(self, linear: _Linear) -> None:
        super().__init__([replace(linear, weight=packed_weight(linear.weight, PACKED_FOR_ROWS))])

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        (linear,) = self._linears
        return _add_adapter(packed_linear(x, linear.weight, linear.bias), x, linear), []


def _add_adapter(y: Tensor, x: Tensor, linear: _Linear) -> Tensor:
    """Add to y what an adapter with one block gives for x, if there is one."""
    if linear.a is None:
        return y
    (block,) = linear.blocks
    return y.addmm_(x @ linear.a.T, block.b.T, alpha=block.scale)


class _Projected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, prepare: Elementwise, projection: Projection) -> Tensor:
        y, lora_hidden = projection.forward(prepare.forward(x))
        ctx.prepare, ctx.projection = prepare, projection
        ctx.save_for_backward(x, *lora_hidden)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        x, *lora_hidden = ctx.saved_tensors
        prepared, backward = ctx.prepare.recompute(x.detach())
        return backward(ctx.projection.backward(prepared, lora_hidden, gradients[0])), None, None


def adapted(*layers: Any) -> Projection:
    """Return the layers' projection, with each adapter that is switched on. A GPU multiplies them as one."""
    return Projection([_linear(layers)] if layers[0].weight.is_cuda else [_linear([layer]) for layer in layers])


def in_full(*layers: Any) -> Projection:
    """Return the projection of layers whose own weights are trained."""
    return Projection(
        [_Linear(x.weight.detach(), x.bias if x.bias is None else x.bias.detach(), trained=x) for x in layers]
    )


def merged(*layers: Any) -> Projection:
    """Return a projection for inference, as one copy W + s·B A where that pays. bf16 would round B A away."""
    ranks = [len(layer.lora_A["default"].weight) if hasattr(layer, "lora_A") else 0 for layer in layers]
    pays = all(map(is_worth_merging, (layer.weight.shape for layer in layers), ranks))
    if not pays or layers[0].weight.dtype != torch.float32:
        return Projection([_with_one_block(_linear(layers))]) if layers[0].weight.is_cuda else adapted(*layers)
    return Projection([_merged_copy(layers)])


def packed(*layers: Any) -> Projection:
    """Return a projection for inference where `cpu.packs_weights`. It is a copy anyway, so in fp32 it is merged."""
    if layers[0].weight.dtype == torch.float32:
        return _PackedProjection(_merged_copy(layers))
    return _PackedProjection(_with_one_block(_linear(layers, join=_copied)))


def _merged_copy(layers: Sequence[Any]) -> _Linear:
    weight = _copied([layer.weight for layer in layers])
    for layer, rows in zip(layers, weight.split([len(layer.weight) for layer in layers]), strict=True):
        if adapter := _adapter(layer):
            rows.addmm_(adapter.b, adapter.a, alpha=adapter.scale)
    return _Linear(weight, None if layers[0].bias is None else _copied([layer.bias for layer in layers]))


def is_worth_merging(shape: Sequence[int], rank: int) -> bool:
    """Return whether a layer is small, or its adapter is over a fifth of its work.

    The copy of such a large layer takes less memory than its adapter does with its gradient and Adam's moments.
    """
    return shape[0] * shape[1] <= SMALL_LAYER or shape[0] * shape[1] < 4 * rank * sum(shape)


@torch.inference_mode(False)  # the trainer may be given what the engine has joined
def _joined(parameters: Sequence[Parameter]) -> Tensor:
    """Return the parameters as one tensor. They become views of it, so it takes no memory of its own."""
    first, lengths = parameters[0], [len(parameter) for parameter in parameters]
    storages = {parameter.untyped_storage().data_ptr() for parameter in parameters}
    if len(storages) > 1:
        for parameter, rows in zip(parameters, torch.cat([p.data for p in parameters]).split(lengths), strict=True):
            parameter.data = rows
    return first.data.as_strided((sum(lengths), *first.shape[1:]), first.stride())


def _copied(parameters: Sequence[Parameter]) -> Tensor:
    return torch.cat(list(parameters))


def _linear(layers: Sequence[Any], join: Callable[[Sequence[Parameter]], Tensor] = _joined) -> _Linear:
    stacked: list[Tensor] = []
    blocks, start = [], 0
    for layer in layers:
        if adapter := _adapter(layer):
            outputs, rank = slice(start, start + len(adapter.b)), sum(map(len, stacked))
            ranks = slice(rank, rank + len(adapter.a))
            blocks.append(_Block(adapter.b, adapter.scale, outputs, ranks, adapter.parameters))
            stacked.append(adapter.a)
        start += len(layer.weight)
    bias = None if layers[0].bias is None else join([layer.bias for layer in layers])
    a = torch.cat(stacked) if len(stacked) > 1 else next(iter(stacked), None)
    return _Linear(join([layer.weight for layer in layers]), bias, a, blocks)


def _with_one_block(linear: _Linear) -> _Linear:
    """Put the Bs into one block-diagonal matrix. In decoding, the fewer calls gain more than the zeros cost."""
    if linear.a is None or len(linear.blocks[0].b) == len(linear.weight):
        return linear
    b = linear.a.new_zeros(len(linear.weight), len(linear.a))
    for block in linear.blocks:
        b[block.outputs, block.ranks] = block.b
    return replace(linear, blocks=[_Block(b, linear.blocks[0].scale, slice(None), slice(None))])


def _adapter(layer: Any) -> _Adapter | None:
    if not hasattr(layer, "lora_A") or layer.disable_adapters:
        return None
    a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    dtype = layer.weight.dtype
    return _Adapter(a.detach().to(dtype), b.detach().to(dtype), layer.scaling["default"], (a, b))


def _add_gradient(parameter: Parameter, left: Tensor, right: Tensor, scale: float) -> None:
    gradient = gradient_of(parameter)
    if gradient.dtype == left.dtype:
        gradient.addmm_(left, right, alpha=scale)
    elif left.is_cuda and (left.dtype == torch.float16 or has_bf16(left.device)):  # with no rounding to 16 bits
        torch.addmm(gradient, left, right, alpha=scale, out_dtype=torch.float32, out=gradient)
    else:
        gradient.add_(left @ right, alpha=scale)
