"""Winograd's convolution (Lavin & Gray 2016): 36 products for a 4×4 tile, in place of 144."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from dsgd.stacked.linear import product
from dsgd.stacked.pixel_maps import Geometry, Map, pixel_numbers, routing, transform

POINTS = (0, 0.625, -0.625, 1.6, -1.6)
"""With infinity. Reciprocal pairs keep the rounding small."""
SIDE = len(POINTS) + 1
"""Of an input tile."""


def tile_counts(geometry: Geometry) -> tuple[int, int]:
    step, outputs = SIDE - geometry.kernel[0] + 1, geometry.outputs
    return -(-outputs[0] // step), -(-outputs[1] // step)


def convolve(pixels: Tensor, weight: Tensor, _sink: Tensor | None, geometry: Geometry) -> Tensor:
    """[images, height, width, channels] in and out. `weight` is [k, k, out, in]."""
    images, (kernel, _, out, channels) = len(pixels), weight.shape
    gather, scatter = _tiling(images, geometry)
    of_input, of_kernel, of_output = _transforms(kernel, pixels.dtype)
    tiles = of_input(gather(pixels.reshape(-1, channels)).view(SIDE**2, -1))
    kernels = of_kernel(weight.reshape(kernel**2, -1))
    products = product(tiles.view(SIDE**2, -1, channels), kernels.view(SIDE**2, out, channels))
    results = of_output(products.reshape(SIDE**2, -1))
    return scatter(results.reshape(-1, out)).view(images, *geometry.outputs, out)


@lru_cache
def _transforms(kernel: int, dtype: torch.dtype) -> list[Map]:
    """Toom-Cook's, transposed: polynomials are evaluated at the points, and interpolated."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])

    sides = np.linalg.inv(powers(SIDE)).T, powers(kernel), powers(SIDE - kernel + 1).T
    return [transform(np.kron(side, side), dtype) for side in sides]


@lru_cache(64)
def _tiling(images: int, geometry: Geometry) -> tuple[Map, Map]:
    """From pixels to rows by [place in the tile, tile, image], and from such rows to outputs."""
    (height, width), outputs, padding = geometry.inputs, geometry.outputs, geometry.padding
    step, counts = SIDE - geometry.kernel[0] + 1, tile_counts(geometry)
    y, x, down, across = np.indices((SIDE, SIDE, *counts))
    y, x = y + step * down, x + step * across
    read = pixel_numbers(images, height, width, y - padding[0], x - padding[1]).ravel()
    written = pixel_numbers(images, *outputs, y[:step, :step], x[:step, :step]).ravel()
    return (
        routing(read, np.arange(len(read)), (len(read), images * height * width)),
        routing(np.arange(len(written)), written, (images * outputs[0] * outputs[1], len(written))),
    )
