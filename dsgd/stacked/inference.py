"""The fast path's kernels for a module that runs as it is, where no gradient is needed."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dsgd.products import VECTOR, suits_one_dnn, times_transposed
from dsgd.stacked.convolution import conv2d


def suits(module: nn.Module) -> bool:
    """Any mode would turn off torch's fused attention, which treats padding in its own way."""
    return not any(isinstance(layer, nn.MultiheadAttention) for layer in module.modules())


class FastInference(TorchFunctionMode):
    """It knows the calls that `nn.Linear`, `nn.Conv2d` and `nn.MaxPool2d` make.

    Their results are channels-last, so it also lets `view` copy where it would fail.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view:
            shape = (*args[1:], *(kwargs or {}).values())
            if not isinstance(shape[0], torch.dtype):
                return args[0].reshape(*shape)
        if func is functional.linear and len(args) == 3 and not torch.is_grad_enabled():
            x, weight, bias = args
            if x.ndim > 1 and weight.ndim == 2 and suits_one_dnn(x.flatten(0, -2), weight):
                product = times_transposed(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
                return product if bias is None else product.add_(bias)
        if func is functional.conv2d and len(args) == 7 and not torch.is_grad_enabled():
            x, weight, bias, *options = args
            if x.ndim == 4 and all(isinstance(option, tuple) for option in options[:3]):
                stacked = x[None], weight[None], None if bias is None else bias[None]
                return conv2d(*stacked, None, *options)[0]
        if func is functional.max_pool2d and _halves_narrow_maps(*args, **(kwargs or {})):
            rows = torch.maximum(args[0][:, :, ::2], args[0][:, :, 1::2])
            return torch.maximum(rows[..., ::2], rows[..., 1::2])
        return func(*args, **(kwargs or {}))


def _halves_narrow_maps(x: Tensor, kernel_size: Any, stride: Any = None, **options: Any) -> bool:
    """torch's pooling is slow with fewer channels than fill a vector, and also finds indices."""
    is_plain = not options.get("padding") and options.get("dilation", 1) == 1
    if not is_plain or options.get("return_indices") or torch.is_grad_enabled() or x.ndim != 4:
        return False
    halves = kernel_size == (stride or kernel_size) == 2 and x.shape[2] % 2 == x.shape[3] % 2 == 0
    return halves and x.shape[1] < VECTOR
