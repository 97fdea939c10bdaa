"""The operations that have a stacked form, grouped by that form. None of them changes its input."""

import operator
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def _spellings(names: str) -> set[Any]:
    """Each as a tensor's method, which a trace records by name, and as a function."""
    homes = (torch, functional, operator)
    found = (getattr(home, name, None) for home in homes for name in names.split())
    return {*names.split(), *filter(callable, found)}


def _layers(names: str) -> set[Any]:
    return {getattr(nn, name) for name in names.split()}


RELU = {nn.ReLU, *_spellings("relu")}
MAX_POOL = {nn.MaxPool2d, functional.max_pool2d}
ELEMENTWISE = {
    *RELU,
    *_layers("ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Softplus Tanh Sigmoid Identity"),
    *_layers("Hardtanh Hardswish Hardsigmoid"),
    *_spellings("relu6 leaky_relu elu selu gelu silu mish softplus tanh sigmoid hardswish"),
    *_spellings("add sub mul div truediv neg pow sqrt rsqrt exp log sin cos abs square clamp"),
    *_spellings("eq ne lt le gt ge and_ or_ invert"),
}
POOLING = {
    *MAX_POOL,
    *_layers("AvgPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d"),
    *(functional.avg_pool2d, functional.adaptive_avg_pool2d),
}
RESHAPING = {
    *_layers("Flatten Unflatten"),
    *_spellings("flatten unflatten view reshape squeeze unsqueeze contiguous"),
}
MAPPED = {
    *ELEMENTWISE,
    *_layers("Softmax LogSoftmax GLU MaxPool1d AvgPool1d AdaptiveAvgPool1d AdaptiveMaxPool1d"),
    *_spellings("softmax log_softmax mean sum max min amax var std normalize glu cumsum"),
    *_spellings("getitem transpose permute movedim expand repeat cat concat stack chunk split"),
    *_spellings("unbind pad matmul bmm einsum where masked_fill triu tril to type_as bool long"),
}
"""By `vmap`."""
ONE_BY_ONE = _layers(
    "Embedding LayerNorm RMSNorm GroupNorm PReLU Conv1d Conv2d Conv3d ConvTranspose1d "
    "ConvTranspose2d Upsample ZeroPad2d RNN GRU LSTM"
)
"""Layers that run for each worker in turn, amid the stacked ones."""
FACTORIES = {torch.arange, torch.zeros, torch.ones, torch.full, torch.eye}
"""Their results depend on sizes alone."""
