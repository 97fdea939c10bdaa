"""Matrix products through oneDNN, which on AMD processors is much faster than torch's MKL."""

from itertools import chain

import torch
from torch import Tensor

ONE_DNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
ONE_DNN_MIN_PRODUCT = 2**21
"""Multiplications above which oneDNN repays its cost per call."""
VECTOR = 16
"""Floats in the widest vector register."""


def suits_one_dnn(left: Tensor, right: Tensor) -> bool:
    size = left.shape[-2] * left.shape[-1] * right.shape[-2]
    # Given many matrices, torch hands each thread its own, while oneDNN splits every one.
    large = size >= ONE_DNN_MIN_PRODUCT * (torch.get_num_threads() ** 2 if left.ndim > 2 else 1)
    return ONE_DNN and large and left.dtype == right.dtype == torch.float32 and left.is_cpu


def times_transposed(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """left @ rightᵀ, of two matrices or of two arrays of matrices."""
    if not suits_one_dnn(left, right):
        thin = left.is_cpu and right.shape[-2] < VECTOR <= left.shape[-2] and out is None
        product = (right @ left.mT).mT if thin else left @ right.mT
        return product if out is None else out.copy_(product.view(out.shape))
    if out is None and left.shape[:-2].numel() == 1:
        (a,), (b,) = _matrices(left), _matrices(right)
        return _one_dnn(a, b).view(*left.shape[:-1], -1)
    out = left.new_empty(*left.shape[:-1], right.shape[-2]) if out is None else out
    results = _entries(out, left.ndim - 2)
    for a, b, result in zip(_matrices(left), _matrices(right), results, strict=True):
        result.copy_(_one_dnn(a, b).view_as(result))
    return out


def _one_dnn(left: Tensor, right: Tensor) -> Tensor:
    # Given any other strides, oneDNN takes a reference kernel that is 1,000 times slower.
    if right.stride() not in ((right.shape[1], 1), (1, right.shape[0])):
        right = right.T.contiguous().T if right.stride(0) == 1 else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, None, "none", [], "")


def _matrices(array: Tensor) -> list[Tensor]:
    return _entries(array, array.ndim - 2)


def _entries(array: Tensor, dimensions: int) -> list[Tensor]:
    entries = [array]
    for _ in range(dimensions):
        entries = list(chain.from_iterable(map(Tensor.unbind, entries)))
    return entries
