"""Matrix products through oneDNN, which on AMD processors is much faster than torch's MKL."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ONE_DNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
ONE_DNN_MIN_PRODUCT = 2**21
"""Multiplications above which oneDNN repays its cost per call."""


def suits_one_dnn(left: Tensor, right: Tensor) -> bool:
    large = left.shape[-2] * left.shape[-1] * right.shape[-2] >= ONE_DNN_MIN_PRODUCT
    return ONE_DNN and large and left.dtype == torch.float32 and left.is_cpu


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """left @ rightᵀ, of two matrices."""
    if not suits_one_dnn(left, right):
        return left @ right.T
    # Given any other strides, oneDNN takes a reference kernel that is 1,000 times slower.
    right = right if right.T.is_contiguous() else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, None, "none", [], "")


class OneDnnLinear(TorchFunctionMode):
    """Runs a module's linear layers that way, where no gradient is needed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and len(args) == 3 and not torch.is_grad_enabled():
            x, weight, bias = args
            if x.ndim == weight.ndim == 2 and suits_one_dnn(x, weight):
                product = times_transposed(x, weight)
                return product if bias is None else product.add_(bias)
        return func(*args, **(kwargs or {}))
