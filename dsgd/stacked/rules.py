"""Which operations of a traced module have a stacked form, and what it is."""

import operator
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from dsgd.stacked import layers
from dsgd.stacked.linear import linear


class Unsupported(Exception):
    """The module does something that has no stacked form, so it runs on the plain path."""


@dataclass(frozen=True)
class Stack:
    """What the workers of one stack bring to a pass."""

    tensors: dict[nn.Module, dict[str, Tensor]]
    """Each layer's parameters and buffers, as [workers, ...]."""
    sinks: dict[nn.Module, Tensor]
    """Where a layer may write the gradient of its weight, which nothing else uses."""
    generators: list[torch.Generator]


Operation = Callable[..., Tensor]
"""Takes a `Stack`, then the traced call's own arguments."""

RELU = {nn.ReLU, functional.relu, torch.relu, "relu"}
ELEMENTWISE = {
    *RELU,
    *(nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Sigmoid, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid, nn.Identity),
    *(functional.relu6, functional.leaky_relu, functional.elu, functional.gelu),
    *(functional.silu, functional.softplus, torch.tanh, torch.sigmoid),
    *("tanh", "sigmoid"),
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, torch.add),
}
POOLING = {
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d),
    *(functional.max_pool2d, functional.avg_pool2d, functional.adaptive_avg_pool2d),
}
RESHAPING = {
    *(nn.Flatten, nn.Unflatten, torch.flatten, torch.reshape, torch.squeeze),
    *("flatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous"),
}
ALONG_ONE_DIMENSION = {
    *(nn.Softmax, nn.LogSoftmax, functional.softmax, functional.log_softmax),
    *(torch.softmax, torch.log_softmax, torch.mean, "mean"),
}


def stacked_form(node: fx.Node, function: Any, output: Tensor, inputs: list[Tensor]) -> Operation:
    """`function` is what the node calls; `output` and `inputs` are one worker's tensors there."""
    kind = type(function) if isinstance(function, nn.Module) else function
    call = getattr(Tensor, function, None) if isinstance(function, str) else function
    dimensions = inputs[0].ndim if inputs else 0
    if not inputs or call is None:
        raise Unsupported(node.name)
    overrides = {}
    if getattr(function, "inplace", False) or node.kwargs.get("inplace"):
        # Stacked tensors are views, which autograd copies when they are changed in place.
        if len(node.all_input_nodes[0].users) > 1:
            raise Unsupported(f"{node.name} changes a tensor that is read elsewhere")
        if isinstance(function, nn.Module):
            call = copy(function)
            vars(call)["inplace"] = False
        else:
            overrides = {"inplace": False}
    if kind in ELEMENTWISE and all(tensor.ndim == output.ndim for tensor in inputs):
        return lambda _, *args, **kwargs: call(*args, **kwargs | overrides)
    if len(inputs) > 1 or not node.args or not isinstance(node.args[0], fx.Node):
        raise Unsupported(node.name)
    if kind in RESHAPING and output.dtype == inputs[0].dtype:
        shape = output.shape
        return lambda _, x, *args, **kwargs: x.reshape(len(x), *shape)
    if kind in POOLING and dimensions == 4:
        return lambda _, x, *args, **kwargs: layers.on_channels(call, x, *args, **kwargs)
    if kind in ALONG_ONE_DIMENSION:
        return lambda _, x, *args, **kwargs: torch.vmap(lambda one: call(one, *args, **kwargs))(x)
    if kind is nn.Linear and dimensions >= 2:
        return lambda stack, x: linear(x, *_affine(stack, function))
    if kind is nn.Conv2d and dimensions == 4 and function.padding_mode == "zeros":
        return lambda stack, x: layers.conv2d(function, x, *_affine(stack, function))
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d) and function.momentum is not None:
        return lambda stack, x: layers.batch_norm(function, x, stack.tensors[function])
    if kind is nn.Dropout:
        return _dropout(function.p, function.training)
    if kind is functional.dropout:
        return _dropout(*node.args[1:], **node.kwargs)
    raise Unsupported(node.name)


def pool_before_relu(module: nn.Module, graph: fx.Graph) -> None:
    """The two commute, gradients included, and this order leaves ReLU a fraction of the values."""

    def kind(node: fx.Node) -> Any:
        return (
            type(module.get_submodule(str(node.target)))
            if node.op == "call_module"
            else node.target
        )

    for relu in list(graph.nodes):
        if kind(relu) in RELU and len(relu.users) == 1 and len(relu.all_input_nodes[0].users) == 1:
            (pool,), (source,) = relu.users, relu.all_input_nodes
            if kind(pool) in (nn.MaxPool2d, functional.max_pool2d):
                pool.replace_all_uses_with(relu)
                pool.replace_input_with(relu, source)
                relu.replace_input_with(source, pool)
                pool.append(relu)


def _affine(stack: Stack, layer: nn.Module) -> tuple[Tensor, Tensor | None, Tensor | None]:
    return stack.tensors[layer]["weight"], stack.tensors[layer].get("bias"), stack.sinks.get(layer)


def _dropout(p: Any = 0.5, training: Any = True, inplace: Any = False) -> Operation:
    if not isinstance(p, float | int) or p == 1:
        raise Unsupported("dropout")
    if p == 0 or not training:
        return lambda _, x, *args, **kwargs: x
    return lambda stack, x, *args, **kwargs: layers.dropout(x, p, stack.generators)
