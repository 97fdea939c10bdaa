"""From a traced module to a program that runs a stack of workers at once."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import TreeSpec, tree_leaves, tree_map, tree_map_only, tree_structure

from dsgd import randomness
from dsgd.data.items import Tree
from dsgd.models.network import Network
from dsgd.problem import CPU, Problem
from dsgd.stacked.guards import check_evaluation, check_loss, check_training
from dsgd.stacked.rules import pool_before_relu, stacked_form
from dsgd.stacked.stack import Operation, Stack, Unsupported, tensors_in
from dsgd.stacked.tracing import trace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Program:
    module: nn.Module
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    structure: TreeSpec
    """Of the module's output."""
    operations: dict[fx.Node, Operation]
    constants: dict[fx.Node, Any]
    """Sizes and other non-tensors. Batches are always full, so these never change."""
    reaches: np.ndarray
    """[outputs, trainable parameters]: which depends on which."""
    sole_users: dict[nn.Module, str]
    """Layers that are called once and share their weight with no other, with its name."""
    values_per_worker: int
    """Activations and weights that one worker's pass touches."""

    def stack(
        self, count: int, per_worker: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
    ) -> Stack:
        """Frozen parameters, which `per_worker` lacks, are shared by the `count` workers."""
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        stacked = {
            id(own): per_worker[name] if name in per_worker else own.expand(count, *own.shape)
            for name, own in named
        }
        tensors = {
            layer: {
                name: stacked[id(own)]
                for name, own in (layer._parameters | layer._buffers).items()
                if own is not None
            }
            for layer in self.module.modules()
        }
        sinks = {k: gradients[name] for k, name in self.sole_users.items() if name in gradients}
        device = next(iter(per_worker.values())).device
        drawing = device if device.type == "cuda" else CPU
        return Stack(tensors, sinks, [torch.Generator(drawing) for _ in range(count)])

    def __call__(self, stack: Stack, inputs: Tree) -> Tree:
        """[workers, batch, ...] inputs to outputs. Safe to call from several threads."""
        leaves = [inputs] if isinstance(inputs, Tensor) else tree_leaves(inputs)
        values = self.constants | dict(zip(self.inputs, leaves, strict=True))
        for node, operation in self.operations.items():
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = operation(stack, *args, **kwargs)
        return self.structure.unflatten(tree_leaves([values[node] for node in self.outputs]))


def compile_program(problem: Problem, device: torch.device) -> Program | None:
    """None if the module needs the plain path. The choice follows rules, never timings."""
    experiment, network = problem.experiment, problem.network
    if not experiment.fast_path or experiment.precision == "bfloat16":
        return None
    if device.type == "cuda" and not experiment.gpu_fast_path:
        return None
    if experiment.data.collate or problem.splits["train"].is_ragged:  # shapes may change
        return None
    network.start_training()
    try:
        with torch.enable_grad(), randomness.preserved_globals():
            with network.stand_ins():
                inputs, targets = problem.trial_batch()
                graph = trace(network, inputs)
                pool_before_relu(network.module, graph)
                program = _specialize(network, graph, inputs, device)
                outputs = tree_map_only(Tensor, Tensor.detach, network(inputs))
                check_loss(problem, outputs, targets)
            check_training(problem, partial(_specialize, network, graph, device=CPU))
            check_evaluation(problem)
    except Exception as error:  # tracing runs the user's code on stand-ins, and may raise anything
        log.debug("Using the plain path: %s: %s", type(error).__name__, error)
        return None
    return program


def _specialize(network: Network, graph: fx.Graph, inputs: Tree, device: torch.device) -> Program:
    """The program for batches of this shape."""
    module, (*nodes, last) = network.module, graph.nodes
    interpreter = _Interpreter(module, garbage_collect_values=False, graph=graph)
    outputs = tree_leaves(interpreter.run(*map(Tensor.clone, tree_leaves(inputs))))
    structure = tree_structure(network(tree_map(Tensor.clone, inputs)))  # fx's own is immutable
    values, firsts = interpreter.env, graph.find_nodes(op="placeholder")
    operations, constants = {}, {}
    for node in nodes[len(firsts) :]:
        if tensors_in(values[node]):
            operations[node] = stacked_form(module, node, values, device)
        elif _is_about_shapes(node, values):
            constants[node] = device if isinstance(values[node], torch.device) else values[node]
        else:
            raise Unsupported(node.name)
    touched = [*module.parameters(), *tensors_in([values[node] for node in nodes])]
    size = sum(tensor.numel() for tensor in touched)
    reaches = np.array([_reached(own, list(network.trainable.values())) for own in outputs])
    ends, sole_users = tree_leaves(last.args), _sole_users(module, graph)
    return Program(
        module, firsts, ends, structure, operations, constants, reaches, sole_users, size
    )


def _reached(output: Tensor, parameters: list[nn.Parameter]) -> list[bool]:
    if not output.requires_grad:
        return [False] * len(parameters)
    gradients = torch.autograd.grad(output.sum(), parameters, retain_graph=True, allow_unused=True)
    return [gradient is not None for gradient in gradients]


class _Interpreter(fx.Interpreter):
    def fetch_attr(self, target: str) -> Any:
        """A model that is one layer calls itself, which has no name."""
        return super().fetch_attr(target) if target else self.module


def _sole_users(module: nn.Module, graph: fx.Graph) -> dict[nn.Module, str]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
    called = [module.get_submodule(node.target) for node in graph.find_nodes(op="call_module")]
    uses = Counter(names[parameter] for layer in called for parameter in layer.parameters())
    read = (attrgetter(node.target)(module) for node in graph.find_nodes(op="get_attr"))
    uses.update(names[tensor] for tensor in read if tensor in names)
    affine = [layer for layer in called if isinstance(layer, nn.Linear | nn.Conv2d)]
    return {layer: names[layer.weight] for layer in affine if uses[names[layer.weight]] == 1}


def _is_about_shapes(node: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    if not tensors_in([values[source] for source in node.all_input_nodes]):
        return node.op != "get_attr"
    asked = node.args[1] if node.target is getattr else node.target
    return asked in ("size", "dim", "shape", "ndim", "dtype", "device")
