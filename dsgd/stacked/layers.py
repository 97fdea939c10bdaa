"""Layers over a stack of workers. Every tensor has the workers as its first dimension.

Images lie in memory as [batch, height, width, worker, channel]. Seen as one channels-last batch
with the workers' channels side by side, a stack's convolution is a grouped one, and BatchNorm and
pooling are the ordinary ones.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only


def on_channels(function: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply a function of [batch, channels, ...] to all the workers' channels at once."""
    merged = x.transpose(0, 1).flatten(1, 2)
    if merged.ndim == 4:
        # Unlike `contiguous`, this marks a one-channel batch too, so that its output follows.
        merged = merged.to(memory_format=torch.channels_last)
    result = function(merged, *args, **kwargs)
    if result.ndim == 4 and result.requires_grad:  # a gradient in another order is far slower
        result.register_hook(partial(Tensor.contiguous, memory_format=torch.channels_last))
    return result.unflatten(1, (len(x), -1)).transpose(0, 1)


def by_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function on each worker's part of the tensors, and stack what it returns."""
    leaves, structure = tree_flatten(arguments)
    count = next(len(leaf) for leaf in leaves if isinstance(leaf, Tensor))
    if count == 1:  # views, in both directions
        result = function(*tree_map_only(Tensor, lambda own: own.squeeze(0), arguments))
        return tree_map_only(Tensor, lambda own: own[None], result)
    parts = (leaf.unbind() if isinstance(leaf, Tensor) else [leaf] * count for leaf in leaves)
    results = (function(*structure.unflatten(own)) for own in zip(*parts, strict=True))
    return tree_map(lambda *own: torch.stack(own), *results)


def call_with(layer: nn.Module, tensors: dict[str, Tensor], args: Any, kwargs: Any) -> Any:
    """A layer without children, on other parameters. Unlike `functional_call`, it changes none."""
    twin: Any = object.__new__(type(layer))
    vars(twin).update(vars(layer) | tensors)
    if isinstance(layer, nn.RNNBase):
        twin._flat_weights = [tensors[name] for name in layer._flat_weights_names]
        twin._flat_weight_refs = [None] * len(twin._flat_weights)
    return twin.forward(*args, **kwargs)


def batch_norm(layer: nn.BatchNorm2d, x: Tensor, tensors: dict[str, Tensor]) -> Tensor:
    # A buffer's rows are contiguous, so the flat statistics are views and update in place.
    flat = (
        tensors[name].flatten() if name in tensors else None
        for name in ("running_mean", "running_var", "weight", "bias")
    )
    if layer.training and layer.track_running_stats:
        tensors["num_batches_tracked"].add_(1)
    from_batch = layer.training or not layer.track_running_stats
    if x.shape[3:] == (1, 1):  # torch's kernel for one-pixel maps is slow
        return _batch_norm(layer, x[..., 0, 0], flat, from_batch)[..., None, None]
    return _batch_norm(layer, x, flat, from_batch)


def _batch_norm(layer: nn.BatchNorm2d, x: Tensor, flat: Any, from_batch: bool) -> Tensor:
    return on_channels(functional.batch_norm, x, *flat, from_batch, layer.momentum, layer.eps)


def dropout(
    x: Tensor,
    p: float,
    generators: Sequence[torch.Generator],
    strides: Sequence[int] | None = None,
    inplace: bool = False,
) -> Tensor:
    """Draws the masks that each worker's own `F.dropout` would, on a tensor of these strides."""
    shape = x.shape[1:]
    strides = strides or torch.empty(shape, device="meta").stride()
    masks = x.new_empty_strided(x.shape, (shape.numel(), *strides))
    for mask, generator in zip(masks, generators, strict=True):
        if x.is_cuda and not inplace:
            mask.copy_(torch._fused_dropout(mask.fill_(1), 1 - p, generator)[0])
        else:
            mask.bernoulli_(1 - p, generator=generator).div_(1 - p)
    return x * masks
