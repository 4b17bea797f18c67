"""The cheap operations of a layer. On a CPU they are bound by memory, so their backward passes work in place."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import pad, rms_norm, silu

from ablate.models.masters import gradient_of

Backward = Callable[[Tensor], Tensor]  # from the gradient of y to that of x. It may overwrite the former, and x


class Elementwise:
    """An operation that is cheaper to recompute than to keep. This base class is the identity."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def recompute(self, x: Tensor) -> tuple[Tensor, Backward]:
        """Return y again, with the function that takes its gradient back to x."""
        return x, lambda grad_y: grad_y


class Norm(Elementwise):
    """RMSNorm: y = weight · x / rms x."""

    def __init__(self, layer: Any) -> None:
        self._weight, self._epsilon = layer.weight, layer.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.is_contiguous():  # torch's own is fused on GPUs alone
            return (x * self._inverse_rms(x)).mul_(self._weight).to(x.dtype)
        return rms_norm(x, self._weight.shape, self._weight, self._epsilon)

    def differentiated_parameters(self) -> list[Parameter]:
        return [self._weight]

    def recompute(self, x: Tensor) -> tuple[Tensor, Backward]:
        if x.is_cuda:  # there torch has one kernel for each direction
            with torch.enable_grad():
                y = self.forward(x.requires_grad_())
            return y.detach(), partial(_through_autograd, y, x)
        inverse = self._inverse_rms(x)

        def backward(grad_y: Tensor) -> Tensor:
            if self._weight.requires_grad:
                gradient_of(self._weight).add_((x * inverse).mul_(grad_y).sum(dim=0))
            grad_unit = grad_y.float().mul_(self._weight)
            along = (grad_unit * x).mean(dim=1, keepdim=True).mul_(inverse.square())
            return grad_unit.addcmul_(x, along, value=-1).mul_(inverse).to(x.dtype)

        return (x * inverse).mul_(self._weight).to(x.dtype), backward

    def _inverse_rms(self, x: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=torch.float32)
        return length.square_().div_(x.shape[1]).add_(self._epsilon).rsqrt_()


class HeadNorm:
    """Qwen3's RMSNorm of each query head and each key head. It is small, so autograd differentiates it."""

    def __init__(self, attention: Any) -> None:
        self._norms, config = (attention.q_norm, attention.k_norm), attention.config
        self._counts = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]

    def __call__(self, heads: Tensor) -> Tensor:
        """Normalise the queries and the keys among `heads` [N, heads, width]."""
        *parts, values = heads.contiguous().split_with_sizes(self._counts, dim=1)
        pairs = zip(parts, self._norms, strict=True)
        return torch.cat([*(rms_norm(x, x.shape[2:], n.weight, n.variance_epsilon) for x, n in pairs), values], dim=1)

    def differentiated_parameters(self) -> list[Parameter]:
        return [norm.weight for norm in self._norms]


class Gate(Elementwise):
    """SwiGLU's gate: y = silu(gate) · value, where x is the two side by side."""

    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, dim=1)
        return silu(gate).mul_(value)

    def recompute(self, x: Tensor) -> tuple[Tensor, Backward]:
        gate, value = x.chunk(2, dim=1)
        active = silu(gate)

        def backward(grad_y: Tensor) -> Tensor:
            torch.ops.aten.silu_backward.grad_input(value.mul_(grad_y), gate, grad_input=gate)
            torch.mul(active, grad_y, out=value)
            return x

        return active * value, backward


IDENTITY, GATE = Elementwise(), Gate()


def _through_autograd(y: Tensor, x: Tensor, grad_y: Tensor) -> Tensor:
    y.backward(grad_y)
    return cast(Tensor, x.grad)


class Rotary:
    """The rotary embedding of one pass, for heads [N, heads, width]. The last, the values, turn by 0."""

    def __init__(self, cos: Tensor, sin: Tensor, config: Any) -> None:
        """`cos` and `sin` are [N, 1, width]."""
        values, self._half = config.num_key_value_heads, sin.shape[2] // 2
        turned = config.num_attention_heads + values
        signed_sin = torch.cat([-sin[..., : self._half], sin[..., self._half :]], dim=2)
        self._cos = pad(cos.expand(-1, turned, -1), (0, 0, 0, values), value=1.0)
        self._sin = pad(signed_sin.expand(-1, turned, -1), (0, 0, 0, values))

    def __call__(self, heads: Tensor) -> Tensor:
        heads = heads.contiguous()
        return (heads * self._cos).addcmul_(heads.roll(self._half, dims=2), self._sin)
