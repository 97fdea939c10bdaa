"""Fixed linear maps of a matrix whose rows are pixels: gathering, adding up and transforming."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from dsgd.products import times_transposed

Map = Callable[[Tensor], Tensor]
Pair = tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """Each of these is a height and a width."""

    inputs: Pair
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    @property
    def outputs(self) -> Pair:
        sides = zip(self.inputs, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sides)
        return height, width

    def places(self) -> list[np.ndarray]:
        """The row and the column that each [tap's y, tap's x, output's y, output's x] reads."""
        grid = np.indices((*self.kernel, *self.outputs))
        sides = zip(grid[:2], grid[2:], self.stride, self.padding, self.dilation, strict=True)
        return [place * s + tap * d - p for tap, place, s, p, d in sides]


def routing(sources: np.ndarray, targets: np.ndarray, shape: tuple[int, int]) -> Map:
    """Adds each source row to its target row, of `shape[0]`. An index of −1 is no row."""
    real = (sources >= 0) & (targets >= 0)
    matrix = csr_array((np.ones(real.sum()), (targets[real], sources[real])), shape)
    return partial(_Mapped.apply, _row_sums(matrix), _row_sums(matrix.T.tocsr()))


def transform(matrix: np.ndarray, dtype: torch.dtype) -> Map:
    """rows ← matrix @ rows."""

    def times(left: np.ndarray) -> Map:
        factor = torch.tensor(left, dtype=dtype).contiguous()
        return lambda rows: times_transposed(factor, rows.T)

    return partial(_Mapped.apply, times(matrix), times(matrix.T))


def pixel_numbers(images: int, height: int, width: int, ys: np.ndarray, xs: np.ndarray) -> Any:
    """The rows of these pixels in each image, as [..., images]. Those outside it are −1."""
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    rows = (ys * width + xs)[..., None] + np.arange(images) * height * width
    return np.where(inside[..., None], rows, -1)


def _row_sums(matrix: csr_array) -> Map:
    rows, starts = (torch.from_numpy(own) for own in (matrix.indices, matrix.indptr[:-1]))
    return lambda values: functional.embedding_bag(rows, values.contiguous(), starts, mode="sum")


class _Mapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, apply: Map, transposed: Map, rows: Tensor) -> Tensor:
        ctx.transposed = transposed
        return apply(rows.detach())

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed(outputs[0])
