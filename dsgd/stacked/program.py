"""From a traced module to a program that runs a stack of workers at once."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from dsgd import randomness
from dsgd.data.items import Tree
from dsgd.models.attributes import contents
from dsgd.problem import CPU, Problem
from dsgd.stacked.rules import pool_before_relu, stacked_form
from dsgd.stacked.stack import Operation, Stack, Unsupported
from dsgd.stacked.tracing import trace

log = logging.getLogger(__name__)

CHECKED_EXAMPLES = 6


@dataclass(frozen=True)
class Program:
    module: nn.Module
    inputs: list[fx.Node]
    output: fx.Node
    operations: dict[fx.Node, Operation]
    constants: dict[fx.Node, Any]
    """Sizes and other non-tensors. Batches are always full, so these never change."""
    used: set[str]
    """The trainable parameters that reach the output."""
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
        return fx.map_arg(self.output.args, values.__getitem__)[0]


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
                program = _specialize(network.module, graph, inputs, device)
                outputs = tree_map_only(Tensor, Tensor.detach, network(inputs))
                _check_loss(problem, outputs, targets)
            _check_against_module(graph, problem)
    except Exception as error:  # tracing runs the user's code on stand-ins, and may raise anything
        log.debug("Using the plain path: %s: %s", type(error).__name__, error)
        return None
    return program


def _specialize(module: nn.Module, graph: fx.Graph, inputs: Tree, device: torch.device) -> Program:
    """The program for batches of this shape."""
    *nodes, last = graph.nodes
    interpreter = _Interpreter(module, garbage_collect_values=False, graph=graph)
    outputs = tree_leaves(interpreter.run(*map(Tensor.clone, tree_leaves(inputs))))
    values, firsts = interpreter.env, graph.find_nodes(op="placeholder")
    operations, constants = {}, {}
    for node in nodes[len(firsts) :]:
        if _tensors(values[node]):
            operations[node] = stacked_form(module, node, values, device)
        elif _is_about_shapes(node, values):
            constants[node] = device if isinstance(values[node], torch.device) else values[node]
        else:
            raise Unsupported(node.name)
    touched = [*module.parameters(), *_tensors([values[node] for node in nodes])]
    size = sum(tensor.numel() for tensor in touched)
    trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
    total = torch.stack([output.sum() for output in outputs]).sum()
    gradients = torch.autograd.grad(total, list(trainable.values()), allow_unused=True)
    used = {name for name, found in zip(trainable, gradients, strict=True) if found is not None}
    sole_users = _sole_users(module, graph)
    return Program(module, firsts, last, operations, constants, used, sole_users, size)


class _Interpreter(fx.Interpreter):
    def fetch_attr(self, target: str) -> Any:
        """A model that is one layer calls itself, which has no name."""
        return super().fetch_attr(target) if target else self.module


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _sole_users(module: nn.Module, graph: fx.Graph) -> dict[nn.Module, str]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
    called = [module.get_submodule(node.target) for node in graph.find_nodes(op="call_module")]
    uses = Counter(names[parameter] for layer in called for parameter in layer.parameters())
    read = (attrgetter(node.target)(module) for node in graph.find_nodes(op="get_attr"))
    uses.update(names[tensor] for tensor in read if tensor in names)
    affine = [layer for layer in called if isinstance(layer, nn.Linear | nn.Conv2d)]
    return {layer: names[layer.weight] for layer in affine if uses[names[layer.weight]] == 1}


def _is_about_shapes(node: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    if not _tensors([values[source] for source in node.all_input_nodes]):
        return node.op != "get_attr"
    asked = node.args[1] if node.target is getattr else node.target
    return asked in ("size", "dim", "shape", "ndim", "dtype", "device")


def _check_loss(problem: Problem, outputs: Tree, targets: Tree) -> None:
    objective = problem.objective
    draws, held = randomness.globals_fingerprint(), contents(objective.loss)
    if objective.example_losses(outputs, targets).requires_grad:
        raise Unsupported("a loss that reads the model's parameters")
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("a loss that draws random numbers")
    if contents(objective.loss) != held:
        raise Unsupported("a loss that changes its attributes")


def _check_against_module(graph: fx.Graph, problem: Problem) -> None:
    """A last guard, for what a trace cannot see, such as `+=` on an alias or a custom backward.

    On a few examples, the program must give the module's own outputs and gradients. In float64
    a fault cannot pass for rounding, nor rounding for a fault.
    """
    network, inputs = problem.network, problem.trial_batch(CHECKED_EXAMPLES)[0]
    inputs = tree_map(lambda own: own.double() if own.is_floating_point() else own, inputs)
    with network.stand_ins(noise=0.1, dtype=torch.float64), _strictly_in_float64():
        parameters = list(network.trainable.values())
        program = _specialize(network.module, graph, inputs, CPU)
        named = [*network.trainable.items(), *network.module.named_buffers()]
        stack = program.stack(1, {name: tensor[None] for name, tensor in named}, {})
        stack.generators[0].manual_seed(0)
        torch.default_generator.manual_seed(0)
        results = []
        for run in (lambda x: program(stack, tree_map(itemgetter(None), x)), network):
            outputs = tree_leaves(run(tree_map(Tensor.clone, inputs)))
            output = torch.cat([own.flatten() for own in outputs])
            total = output @ torch.arange(1, len(output) + 1).sin()
            results.append(
                [output, *torch.autograd.grad(total, parameters, materialize_grads=True)]
            )
        error = sum((a - b).norm() for a, b in zip(*results, strict=True))
        if not error <= 1e-7 * sum(tensor.norm() for tensor in results[1]):
            raise Unsupported("its traced form gives other outputs or gradients")


@contextmanager
def _strictly_in_float64() -> Iterator[None]:
    """Also for tensors that `forward` makes. `vmap` warns where it has only a slow loop."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            yield
    finally:
        torch.set_default_dtype(default)
