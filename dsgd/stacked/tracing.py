"""Recording a module's forward pass, if one recording can stand for every pass."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import TreeSpec, tree_leaves, tree_structure

from dsgd import randomness
from dsgd.data.items import Tree
from dsgd.models.attributes import contents, preserved_attributes
from dsgd.models.network import Network, has_hooks
from dsgd.stacked.stack import Unsupported
from dsgd.stacked.transformers import TRACEABLE

IN_PLACE = "in_place"
"""Marks a node that stands for an augmented assignment."""


def trace(network: Network, inputs: Tree) -> fx.Graph:
    """The graph has a placeholder for each tensor of such inputs."""
    module = network.module
    if has_hooks(module):
        raise Unsupported("hooks")
    if any("forward" in vars(layer) for layer in module.modules()):
        raise Unsupported("a replaced forward method")
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters()):
        raise Unsupported("gradient hooks")
    tracer = _Tracer(network, tree_structure(inputs))
    held = [contents(layer, depth=3) for layer in module.modules()]
    draws = randomness.globals_fingerprint()
    with preserved_attributes(module) as attributes:  # tracing may leave its proxies behind
        with _NoRealTensors():
            graph = tracer.trace(module)
        for own, before in attributes:
            if any(before.get(name) is not value for name, value in own.items()):
                raise Unsupported("a forward pass that sets attributes")
    if held != [contents(layer, depth=3) for layer in module.modules()]:
        raise Unsupported("a forward pass that changes what its attributes hold")
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("random draws in Python")
    return graph


def _in_place(operation: Any) -> Any:
    def recorded(self: fx.Proxy, other: Any) -> fx.Proxy:
        result = operation(self, other)
        result.node.meta[IN_PLACE] = True
        return result

    return recorded


class _Proxy(fx.Proxy):
    """fx would record `+=` as a plain `+`."""

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ipow__ = _in_place(operator.pow)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, network: Network, inputs: TreeSpec) -> None:
        super().__init__()
        self._network, self._inputs = network, inputs

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def create_args_for_root(self, *_: Any, **__: Any) -> tuple[Any, list[Any]]:
        names = (f"input_{k}" for k in range(self._inputs.num_leaves))
        proxies = [self.create_proxy("placeholder", name, (), {}) for name in names]
        return lambda inputs: self._network(inputs), [self._inputs.unflatten(proxies)]

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if type(m) in TRACEABLE:
            return TRACEABLE[type(m)](m, *args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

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
