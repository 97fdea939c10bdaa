"""Linear layers over a stack of workers."""

from typing import Any

import torch
from torch import Tensor

from dsgd.products import suits_one_dnn, times_transposed


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, sink: Tensor | None) -> Tensor:
    """`weight` is [workers, outputs, ...], with the inputs flattened over the rest.

    With a `sink`, the weight's gradient is written there, and autograd is told of none.
    """
    weight = weight.flatten(2)
    product = _Product.apply(x.flatten(1, -2), weight, sink)
    if bias is not None:
        product.add_(bias[:, None])
    return product if x.ndim == 3 else product.unflatten(1, x.shape[1:-1])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, sink: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.sink = sink
        return _times_transposed(x, weight)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x, weight), (gradient,) = ctx.saved_tensors, outputs
        of_x = _times_transposed(gradient, weight.mT) if ctx.needs_input_grad[0] else None
        of_weight = None
        if ctx.needs_input_grad[1]:
            of_weight = _times_transposed(gradient.mT, x.mT, out=ctx.sink)
        return of_x, of_weight if ctx.sink is None else None, None


def _times_transposed(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """left @ rightᵀ for each worker."""
    workers, rows, _ = left.shape
    # oneDNN takes one worker at a time, while `bmm` gives each thread workers of its own.
    unshared = workers == 1 or torch.get_num_threads() == 1
    if not (unshared and suits_one_dnn(left, right)):
        product = torch.bmm(left, right.mT)
        return product if out is None else out.copy_(product.view(out.shape))
    out = left.new_empty(workers, rows, right.shape[1]) if out is None else out
    for a, b, result in zip(left, right, out, strict=True):
        result.copy_(times_transposed(a, b).view(result.shape))
    return out
