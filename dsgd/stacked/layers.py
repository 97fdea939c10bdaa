"""Layers over a stack of workers. Every tensor has the workers as its first dimension.

Images lie in memory as [batch, height, width, worker, channel]. Seen as one channels-last batch
with the workers' channels side by side, a stack's convolution is a grouped one, and BatchNorm and
pooling are the ordinary ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsgd.stacked.linear import linear


def on_channels(function: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply a function of [batch, channels, ...] to all the workers' channels at once."""
    merged = x.transpose(0, 1).flatten(1, 2)
    if merged.ndim == 4:
        # Unlike `contiguous`, this marks a one-channel batch too, so that its output follows.
        merged = merged.to(memory_format=torch.channels_last)
    return function(merged, *args, **kwargs).unflatten(1, (len(x), -1)).transpose(0, 1)


def conv2d(
    layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None, sink: Tensor | None
) -> Tensor:
    if window := _only_window(layer, *x.shape[3:]):
        height, width, taps = window
        pixels = x[..., :height, :width].movedim(2, -1).flatten(2)
        sink = None if sink is None else sink.zero_()[taps].movedim(2, -1)
        return linear(pixels, weight[taps].movedim(2, -1), bias, sink)[..., None, None]
    return on_channels(
        functional.conv2d,
        x,
        weight.flatten(0, 1).contiguous(memory_format=torch.channels_last),
        None if bias is None else bias.flatten(),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups * len(x),
    )


def _only_window(layer: nn.Conv2d, *sides: int) -> tuple[int, int, tuple[Any, ...]] | None:
    """If the output is one pixel: the height and width that it reads, and the taps that do so.

    The other taps meet only padding, so the layer is a smaller linear one.
    """
    if isinstance(layer.padding, str) or layer.groups > 1 or layer.dilation != (1, 1):
        return None
    taps = []
    for side, size, stride, pad in zip(
        sides, layer.kernel_size, layer.stride, layer.padding, strict=True
    ):
        if side + 2 * pad - size >= stride or pad >= size:
            return None
        taps.append(slice(pad, min(size, pad + side)))
    return taps[0].stop - taps[0].start, taps[1].stop - taps[1].start, (..., *taps)


def batch_norm(layer: nn.BatchNorm2d, x: Tensor, tensors: dict[str, Tensor]) -> Tensor:
    # A buffer's rows are contiguous, so the flat statistics are views and update in place.
    flat = (
        tensors[name].flatten() if name in tensors else None
        for name in ("running_mean", "running_var", "weight", "bias")
    )
    if layer.training and layer.track_running_stats:
        tensors["num_batches_tracked"].add_(1)
    from_batch = layer.training or not layer.track_running_stats
    return on_channels(functional.batch_norm, x, *flat, from_batch, layer.momentum, layer.eps)


def dropout(x: Tensor, p: float, generators: Sequence[torch.Generator]) -> Tensor:
    """Draws the masks that each worker's own `F.dropout` would draw on the CPU."""
    masks = torch.empty(x.shape, dtype=x.dtype)
    for mask, generator in zip(masks, generators, strict=True):
        mask.bernoulli_(1 - p, generator=generator)
    return x * masks.div_(1 - p)
