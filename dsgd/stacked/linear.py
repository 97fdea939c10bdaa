"""Linear layers over a stack of workers."""

from typing import Any

import torch
from torch import Tensor

from dsgd.products import times_transposed


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, sink: Tensor | None = None) -> Tensor:
    """`weight` is [workers, outputs, ...], with the inputs flattened over the rest.

    With a `sink`, the weight's gradient is written there, and autograd is told of none.
    """
    result = product(x.flatten(1, -2), weight.flatten(2), sink, bias)
    return result if x.ndim == 3 else result.unflatten(1, x.shape[1:-1])


def product(
    x: Tensor, weight: Tensor, sink: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """x @ weightᵀ + bias, for each of the leading indices."""
    return _Product.apply(x, weight, sink, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, sink: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.sink = sink
        result = times_transposed(x, weight)
        return result if bias is None else result.add_(bias.unsqueeze(-2))

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (gradient,), needs = ctx.saved_tensors, outputs, ctx.needs_input_grad
        of_x = times_transposed(gradient, weight.mT) if needs[0] else None
        of_weight = times_transposed(gradient.mT, x.mT, out=ctx.sink) if needs[1] else None
        of_bias = gradient.sum(-2) if needs[3] else None
        return of_x, of_weight if ctx.sink is None else None, None, of_bias
