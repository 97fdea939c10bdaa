"""Recording a module's forward pass, if one recording can stand for every pass."""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dsgd import randomness
from dsgd.models.attributes import preserved_attributes
from dsgd.models.network import has_hooks
from dsgd.stacked.rules import Unsupported


def trace(module: nn.Module) -> fx.Graph:
    if has_hooks(module):
        raise Unsupported("hooks")
    if any("forward" in vars(layer) for layer in module.modules()):
        raise Unsupported("a replaced forward method")
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters()):
        raise Unsupported("gradient hooks")
    tracer = _Tracer()
    if tracer.is_leaf_module(module, ""):
        raise Unsupported("a bare layer")
    draws = randomness.globals_fingerprint()
    with preserved_attributes(module) as attributes:  # tracing may leave its proxies behind
        with _NoRealTensors():
            graph = tracer.trace(module)
        for own, before in attributes:
            if any(before.get(name) is not value for name, value in own.items()):
                raise Unsupported("a forward pass that sets attributes")
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("random draws in Python")
    return graph


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            raise Unsupported("no_grad or autocast inside forward, which a trace forgets")
        return super().create_node(*args, **kwargs)


class _NoRealTensors(TorchFunctionMode):
    """What a forward pass does to real tensors, such as clamping weights, goes unrecorded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves((args, kwargs))):
            raise Unsupported("a forward pass that handles tensors outside its layers")
        return func(*args, **(kwargs or {}))
