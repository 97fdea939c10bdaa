"""`nn.MultiheadAttention` over a stack of workers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsgd.stacked.layers import dropout
from dsgd.stacked.linear import linear
from dsgd.stacked.stack import Stack


def is_supported(layer: nn.MultiheadAttention) -> bool:
    alike = layer.kdim == layer.vdim == layer.embed_dim
    return alike and layer.bias_k is None and not layer.add_zero_attn and layer.dropout < 1


def attend(
    layer: nn.MultiheadAttention,
    stack: Stack,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """After the stack, the arguments are those of the layer's `forward`."""
    q, k, v = _heads(layer, stack.tensors[layer], (query, key, value))
    if is_causal and key_padding_mask is None and not need_weights:  # torch trusts the hint
        attn_mask = q.new_ones(1, q.shape[-2], k.shape[-2], dtype=torch.bool).triu(1)
    mask = _mask(q, attn_mask, key_padding_mask)
    p, weights = layer.dropout * layer.training, None
    if p or need_weights:
        scores = (q / math.sqrt(layer.head_dim)) @ k.mT
        # Where no weights are asked for, a query with every key masked gets zeros.
        softmax = torch.softmax if need_weights or mask is None else torch._safe_softmax
        weights = softmax(scores if mask is None else scores + mask, -1)
        weights = dropout(weights, p, stack.generators) if p else weights
        mixed = weights @ v
    else:
        mask = None if mask is None else mask.expand(*q.shape[:2], -1, -1, -1)
        merged = (None if own is None else own.flatten(0, 1) for own in (q, k, v, mask))
        mixed = functional.scaled_dot_product_attention(*merged).unflatten(0, q.shape[:2])  # type: ignore[arg-type]
    out = stack.tensors[layer.out_proj]
    result = linear(mixed.transpose(2, 3).flatten(3), out["weight"], out.get("bias"))
    result = result if layer.batch_first else result.transpose(1, 2)
    if weights is None or not need_weights:
        return result, None
    return result, weights.mean(2) if average_attn_weights else weights


def _heads(
    layer: nn.MultiheadAttention, tensors: dict[str, Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Queries, keys and values, as [workers, batch, heads, length, features]."""
    weight, bias = tensors["in_proj_weight"], tensors.get("in_proj_bias")

    def projected(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return linear(x if layer.batch_first else x.transpose(1, 2), weight, bias)

    if inputs[0] is inputs[1] is inputs[2]:
        parts = projected(inputs[0], weight, bias).chunk(3, -1)
    else:
        biases = [None] * 3 if bias is None else bias.chunk(3, 1)
        parts = tuple(map(projected, inputs, weight.chunk(3, 1), biases))
    return [part.unflatten(-1, (layer.num_heads, -1)).transpose(2, 3) for part in parts]


def _mask(q: Tensor, of_pairs: Tensor | None, of_keys: Tensor | None) -> Tensor | None:
    """What is added to the scores."""
    masks = [] if of_keys is None else [of_keys[:, :, None, None]]
    if of_pairs is not None:
        each_head = of_pairs.ndim == 4
        masks.append(of_pairs.unflatten(1, q.shape[1:3]) if each_head else of_pairs[:, None, None])
    added = [
        own if own.is_floating_point() else q.new_zeros(own.shape).masked_fill_(own, -math.inf)
        for own in masks
    ]
    return sum(added[1:], added[0]).to(q.dtype) if added else None
