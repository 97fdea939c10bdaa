"""A stack's convolution, in the form that its sizes favour. All forms compute the same sums."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dsgd import products
from dsgd.stacked import taps, winograd
from dsgd.stacked.layers import by_worker, on_channels
from dsgd.stacked.linear import linear
from dsgd.stacked.pixel_maps import Geometry

MIN_CHANNELS = 64
"""With fewer, moving the pixels costs more than the products that it saves."""
MAX_TAPS_PIXELS = 4
"""Tap by tap is faster for an output of up to this many pixels."""


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sink: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    if groups == 1 and not isinstance(padding, str):
        sides: Any = tuple(x.shape[3:]), tuple(weight.shape[3:]), stride, padding, dilation
        geometry = Geometry(*sides)
        if window := _only_window(geometry):
            return _as_linear(x, weight, bias, sink, *window)
        threads = torch.get_num_threads()
        if x.is_cpu and (form := _matrix_form(geometry, x.shape[1], *weight.shape[1:3], threads)):
            by_taps = (k if k is None else k.movedim((1, 2), (3, 4)) for k in (weight, sink))
            pixels = by_worker(form, x.movedim(2, -1), *by_taps, geometry)
            pixels = pixels if bias is None else pixels + bias[:, None, None, None]
            return pixels.movedim(-1, 2)
    kernel = weight.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    bias = None if bias is None else bias.flatten()
    return on_channels(
        functional.conv2d, x, kernel, bias, stride, padding, dilation, groups * len(x)
    )


@lru_cache(1024)
def _matrix_form(geometry: Geometry, images: int, out: int, channels: int, threads: int) -> Any:
    """The function that is faster than torch's convolution here, if one is."""
    each_pixel, pixels = images * out * channels, math.prod(geometry.outputs)
    least = products.ONE_DNN_MIN_PRODUCT * threads**2
    if min(out, channels) < MIN_CHANNELS or pixels * each_pixel < least:
        return None
    if geometry.kernel in ((3, 3), (5, 5)) and geometry.stride == geometry.dilation == (1, 1):
        tiles = math.prod(winograd.tile_counts(geometry))
        halves = 2 * tiles * winograd.SIDE**2 <= pixels * math.prod(geometry.kernel)
        is_wide = out * channels >= MIN_CHANNELS * (out + channels)  # tiles are moved in and out
        if halves and is_wide and tiles * each_pixel >= least:
            return winograd.convolve
    subsamples = geometry.kernel == (1, 1) and geometry.stride != (1, 1)
    return taps.convolve if pixels <= MAX_TAPS_PIXELS or subsamples else None


def _only_window(geometry: Geometry) -> tuple[slice, slice] | None:
    """If the output is one pixel, the taps that meet the input. The others meet only padding."""
    sides = list(zip(geometry.inputs, geometry.kernel, geometry.padding, strict=True))
    if geometry.outputs != (1, 1) or geometry.dilation != (1, 1):
        return None
    if any(pad >= size for _, size, pad in sides):
        return None
    down, across = (slice(pad, min(size, pad + side)) for side, size, pad in sides)
    return down, across


def _as_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, sink: Tensor | None, down: slice, across: slice
) -> Tensor:
    pixels = x[..., : down.stop - down.start, : across.stop - across.start]
    sink = None if sink is None else sink.zero_()[..., down, across].movedim(2, -1)
    kernel = weight[..., down, across].movedim(2, -1)
    return linear(pixels.movedim(2, -1).flatten(2), kernel, bias, sink)[..., None, None]
