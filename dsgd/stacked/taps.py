"""A convolution as one product for each tap of its kernel, over the pixels that the tap meets.

On a small map most taps meet only padding, which a convolution kernel multiplies all the same.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsgd.products import times_transposed
from dsgd.stacked.pixel_maps import Geometry, Map, pixel_numbers, routing


def convolve(pixels: Tensor, weight: Tensor, sink: Tensor | None, geometry: Geometry) -> Tensor:
    """[images, height, width, channels] in and out. `weight` and `sink` are [k, k, out, in]."""
    gather, counts, add_up = _routes(len(pixels), geometry)
    rows = gather(pixels.reshape(-1, pixels.shape[-1]))
    products = _TapProducts.apply(rows, weight, counts, sink)
    return add_up(products).view(len(pixels), *geometry.outputs, -1)


class _TapProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, counts: list[int], sink: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.counts, ctx.sink = counts, sink
        return torch.cat(list(map(times_transposed, rows.split(counts), weight.flatten(0, 1))))

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradients = ctx.saved_tensors, outputs[0].split(ctx.counts)
        of_rows = of_weight = None
        if ctx.needs_input_grad[0]:
            of_rows = torch.cat(list(map(times_transposed, gradients, weight.flatten(0, 1).mT)))
        if ctx.needs_input_grad[1]:
            of_weight = weight.new_empty(weight.shape) if ctx.sink is None else ctx.sink
            for gradient, own, out in zip(
                gradients, rows.split(ctx.counts), of_weight.flatten(0, 1), strict=True
            ):
                times_transposed(gradient.T, own.T, out)
        return of_rows, of_weight if ctx.sink is None else None, None, None


@lru_cache(64)
def _routes(images: int, geometry: Geometry) -> tuple[Map, list[int], Map]:
    """From pixels to each tap's rows, how many those are, and from their products to outputs."""
    (height, width), outputs = geometry.inputs, geometry.outputs
    read = pixel_numbers(images, height, width, *geometry.places())
    written = pixel_numbers(images, *outputs, *np.indices(read.shape[:4])[2:])[read >= 0]
    rows = np.arange(len(written))
    return (
        routing(read[read >= 0], rows, (len(rows), images * height * width)),
        (read >= 0).sum((2, 3, 4)).ravel().tolist(),
        routing(rows, written, (images * outputs[0] * outputs[1], len(rows))),
    )
