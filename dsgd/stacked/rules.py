"""The stacked form of each operation in a traced module."""

import operator
from copy import copy
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.utils._pytree import tree_flatten

from dsgd.stacked import attention, kinds, layers
from dsgd.stacked.convolution import conv2d
from dsgd.stacked.linear import linear
from dsgd.stacked.stack import Operation, Stack, Unsupported, tensors_in
from dsgd.stacked.tracing import IN_PLACE


def kind_of(module: nn.Module, node: fx.Node) -> Any:
    is_layer = node.op == "call_module"
    return type(module.get_submodule(str(node.target))) if is_layer else node.target


def stacked_form(
    module: nn.Module, node: fx.Node, values: dict[fx.Node, Any], device: torch.device
) -> Operation:
    """`values` are those of one worker's pass."""
    kind, output = kind_of(module, node), values[node]
    if node.op == "get_attr":
        path, _, name = str(node.target).rpartition(".")
        owner = module.get_submodule(path)
        return lambda stack: stack.tensors[owner][name]
    inputs = tensors_in([values[source] for source in node.all_input_nodes])
    if kind in kinds.FACTORIES and not inputs:
        constant = output.to(device)
        return lambda stack, *args, **kwargs: constant.expand(len(stack.generators), *output.shape)
    if not inputs or "out" in node.kwargs:
        raise Unsupported(node.name)
    first = values[node.all_input_nodes[0]]
    if kind in (operator.getitem, getattr) and not isinstance(first, Tensor):
        return lambda _, parts, which: kind(parts, which)

    call = _out_of_place(module, node, values)
    if kind in kinds.ELEMENTWISE and all(tensor.ndim == output.ndim > 0 for tensor in inputs):
        return lambda _, *args, **kwargs: call(*args, **kwargs)
    takes_one = len(inputs) == 1 and node.args and isinstance(node.args[0], fx.Node)
    if takes_one and (operation := _of_one_tensor(node, kind, call, inputs[0], output, module)):
        return operation
    if kind in kinds.MAPPED:
        return lambda _, *args, **kwargs: _mapped(call, args, kwargs)
    if kind is nn.MultiheadAttention and attention.is_supported(call) and first.ndim == 3:
        if device.type == "cuda" and call.dropout:
            raise Unsupported("attention dropout, which a GPU draws inside its kernel")
        return partial(attention.attend, call)
    if kind in kinds.ONE_BY_ONE:
        if any(getattr(call, option, None) for option in ("dropout", "max_norm", "sparse")):
            raise Unsupported(f"{node.name} has dropout, max_norm or sparse")
        return lambda stack, *args, **kwargs: layers.by_worker(
            partial(layers.call_with, call), stack.tensors[call], args, kwargs
        )
    raise Unsupported(node.name)


def _of_one_tensor(
    node: fx.Node, kind: Any, call: Any, x: Tensor, output: Any, module: nn.Module
) -> Operation | None:
    if kind in kinds.RESHAPING and output.dtype == x.dtype:
        shape = output.shape
        return lambda _, x, *args, **kwargs: x.reshape(len(x), *shape)
    if kind in kinds.POOLING and x.ndim == 4 and isinstance(output, Tensor):
        return lambda _, x, *args, **kwargs: layers.on_channels(call, x, *args, **kwargs)
    if kind is nn.Linear and x.ndim >= 2:
        return lambda stack, x: linear(x, *_affine(stack, call))
    if kind is nn.Conv2d and x.ndim == 4 and call.padding_mode == "zeros":
        options = call.stride, call.padding, call.dilation, call.groups
        return lambda stack, x: conv2d(x, *_affine(stack, call), *options)
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d) and call.momentum is not None:
        return lambda stack, x: layers.batch_norm(call, x, stack.tensors[call])
    if kind is nn.Dropout:
        return _dropout(x, call.p, call.training, module.get_submodule(str(node.target)).inplace)
    if kind is functional.dropout:
        return _dropout(x, *node.args[1:], **node.kwargs)
    return None


def _out_of_place(module: nn.Module, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    """What the node calls. Stacked tensors are views, which autograd copies if they change."""
    call: Any = node.target
    if node.op == "call_module":
        call = module.get_submodule(call)
    elif node.op == "call_method":
        call = getattr(Tensor, call, None)
    is_flagged = getattr(call, "inplace", False) or node.kwargs.get("inplace")
    if (is_flagged or node.meta.get(IN_PLACE)) and _write_would_show(node, values):
        raise Unsupported(f"{node.name} changes a tensor that is read elsewhere")
    if not is_flagged:
        return call
    if not isinstance(call, nn.Module):
        return lambda *args, **kwargs: call(*args, **kwargs | {"inplace": False})
    layer = copy(call)
    vars(layer)["inplace"] = False
    return layer


def _write_would_show(node: fx.Node, values: dict[fx.Node, Any]) -> bool:
    """Whether the memory of its first input is the module's, or is read later by another name."""

    def memory(own: fx.Node) -> set[int]:
        return {tensor.untyped_storage().data_ptr() for tensor in tensors_in(values.get(own))}

    written = memory(node.all_input_nodes[0])
    earlier = set(takewhile(partial(operator.is_not, node), node.graph.nodes))
    return any(
        alias.op == "get_attr" or any(map(memory, alias.users.keys() - earlier - {node}))
        for alias in earlier
        if memory(alias) & written
    )


def _mapped(call: Any, args: Any, kwargs: Any) -> Any:
    leaves, structure = tree_flatten((args, kwargs))

    def one(*own: Any) -> Any:
        args, kwargs = structure.unflatten(own)
        return call(*args, **kwargs)

    return torch.vmap(one, tuple(0 if isinstance(k, Tensor) else None for k in leaves))(*leaves)


def _affine(stack: Stack, layer: nn.Module) -> tuple[Tensor, Tensor | None, Tensor | None]:
    return stack.tensors[layer]["weight"], stack.tensors[layer].get("bias"), stack.sinks.get(layer)


def _dropout(x: Tensor, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Operation:
    if not isinstance(p, float | int) or p == 1:
        raise Unsupported("dropout")
    if p == 0 or not training:
        return lambda _, x, *args, **kwargs: x
    strides = torch.empty_like(x).stride()
    return lambda stack, x, *args, **kwargs: layers.dropout(
        x, p, stack.generators, strides, inplace
    )


def pool_before_relu(module: nn.Module, graph: fx.Graph) -> None:
    """The two commute, gradients included, and this order leaves ReLU a fraction of the values."""
    for relu in list(graph.nodes):
        if kind_of(module, relu) in kinds.RELU and len(relu.users) == 1:
            (pool,), (source,) = relu.users, relu.all_input_nodes
            if kind_of(module, pool) in kinds.MAX_POOL and len(source.users) == 1:
                pool.replace_all_uses_with(relu)
                pool.replace_input_with(relu, source)
                relu.replace_input_with(source, pool)
                pool.append(relu)
