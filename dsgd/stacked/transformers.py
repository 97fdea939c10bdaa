"""torch's transformer encoders, without the checks of their inputs that stop a trace."""

from collections.abc import Callable
from typing import Any

from torch import nn


def encoder_layer(
    layer: nn.TransformerEncoderLayer,
    src: Any,
    src_mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: bool = False,
) -> Any:
    def attention(x: Any) -> Any:
        options = {"attn_mask": src_mask, "need_weights": False, "is_causal": is_causal}
        return layer.dropout1(layer.self_attn(x, x, x, src_key_padding_mask, **options)[0])

    def feed_forward(x: Any) -> Any:
        return layer.dropout2(layer.linear2(layer.dropout(layer.activation(layer.linear1(x)))))

    for norm, block in ((layer.norm1, attention), (layer.norm2, feed_forward)):
        src = src + block(norm(src)) if layer.norm_first else norm(src + block(src))
    return src


def encoder(
    layers: nn.TransformerEncoder,
    src: Any,
    mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: bool | None = None,
) -> Any:
    masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
    for layer in layers.layers:
        src = layer(src, **masks, is_causal=bool(is_causal))
    return src if layers.norm is None else layers.norm(src)


TRACEABLE: dict[type, Callable[..., Any]] = {
    nn.TransformerEncoderLayer: encoder_layer,
    nn.TransformerEncoder: encoder,
}
