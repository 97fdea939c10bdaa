"""From a traced module to a program that runs a stack of workers at once."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from dsgd import randomness
from dsgd.problem import Problem
from dsgd.stacked.rules import Operation, Stack, Unsupported, pool_before_relu, stacked_form
from dsgd.stacked.tracing import trace

log = logging.getLogger(__name__)

CHECKED_EXAMPLES = 6


@dataclass(frozen=True)
class Program:
    module: nn.Module
    graph: fx.Graph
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
        return Stack(tensors, sinks, [torch.Generator() for _ in range(count)])

    def __call__(self, stack: Stack, inputs: Tensor) -> Tensor:
        """[workers, batch, ...] inputs to outputs. Safe to call from several threads."""
        first, *_, last = self.graph.nodes
        values = self.constants | {first: inputs}
        for node, operation in self.operations.items():
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = operation(stack, *args, **kwargs)
        return values[last.all_input_nodes[0]]


def compile_program(problem: Problem) -> Program | None:
    """None if the module needs the plain path. The choice follows rules, never timings."""
    experiment, network = problem.experiment, problem.network
    if not experiment.fast_path or experiment.precision == "bfloat16":
        return None
    if experiment.data.collate:  # each worker's batch may have a shape of its own
        return None
    network.start_training()
    try:
        with torch.enable_grad(), randomness.preserved_globals():
            with network.stand_ins():
                graph = trace(network.module)
                pool_before_relu(network.module, graph)
                inputs, targets = problem.trial_batch()
                program = _specialize(network.module, graph, inputs)
                _check_loss(problem, network(inputs).detach(), targets)
            _check_against_module(graph, problem)
    except Exception as error:  # tracing runs the user's code on stand-ins, and may raise anything
        log.debug("Using the plain path: %s: %s", type(error).__name__, error)
        return None
    return program


def _specialize(module: nn.Module, graph: fx.Graph, inputs: Any) -> Program:
    """The program for batches of this shape."""
    first, *body, last = graph.nodes
    if not isinstance(inputs, Tensor) or not isinstance(last.args[0], fx.Node):
        raise Unsupported("inputs or outputs that are not one tensor")
    interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    total = interpreter.run(inputs).sum()
    values = interpreter.env
    operations, constants = {}, {}
    for node in body:
        if isinstance(values[node], Tensor):
            function = node.target
            if node.op == "call_module":
                function = module.get_submodule(node.target)
            given = [values[n] for n in node.all_input_nodes if isinstance(values[n], Tensor)]
            operations[node] = stacked_form(node, function, values[node], given)
        elif _is_about_shapes(node, values):
            constants[node] = values[node]
        else:
            raise Unsupported(node.name)
    touched = [*module.parameters(), *(values[node] for node in [first, *operations])]
    size = sum(tensor.numel() for tensor in touched)
    trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(total, list(trainable.values()), allow_unused=True)
    used = {name for name, found in zip(trainable, gradients, strict=True) if found is not None}
    return Program(module, graph, operations, constants, used, _sole_users(module, graph), size)


def _sole_users(module: nn.Module, graph: fx.Graph) -> dict[nn.Module, str]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
    called = [module.get_submodule(node.target) for node in graph.find_nodes(op="call_module")]
    uses = Counter(names[parameter] for layer in called for parameter in layer.parameters())
    affine = [layer for layer in called if isinstance(layer, nn.Linear | nn.Conv2d)]
    return {layer: names[layer.weight] for layer in affine if uses[names[layer.weight]] == 1}


def _is_about_shapes(node: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    if not any(isinstance(values[source], Tensor) for source in node.all_input_nodes):
        return node.op != "get_attr"
    asked = node.args[1] if node.target is getattr else node.target
    return asked in ("size", "dim", "shape", "ndim")


def _check_loss(problem: Problem, outputs: Tensor, targets: Any) -> None:
    draws = randomness.globals_fingerprint()
    if problem.objective.example_losses(outputs, targets).requires_grad:
        raise Unsupported("a loss that reads the model's parameters")
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("a loss that draws random numbers")


def _check_against_module(graph: fx.Graph, problem: Problem) -> None:
    """A last guard, for what a trace cannot see, such as `+=` on an alias or a custom backward.

    On a few examples, the program must give the module's own outputs and gradients. In float64
    a fault cannot pass for rounding, nor rounding for a fault.
    """
    network, inputs = problem.network, problem.trial_batch(CHECKED_EXAMPLES)[0].double()
    with network.stand_ins(noise=0.1, dtype=torch.float64):
        parameters = list(network.trainable.values())
        program = _specialize(network.module, graph, inputs.clone())
        named = [*network.trainable.items(), *network.module.named_buffers()]
        stack = program.stack(1, {name: tensor[None] for name, tensor in named}, {})
        stack.generators[0].manual_seed(0)
        torch.default_generator.manual_seed(0)
        results = []
        for run in (lambda x: program(stack, x[None])[0], network):
            output = run(inputs.clone())
            direction = torch.arange(1, output.numel() + 1).sin().view(output.shape)
            total = (output * direction).sum()
            results.append(
                [output, *torch.autograd.grad(total, parameters, materialize_grads=True)]
            )
        error = sum((a - b).norm() for a, b in zip(*results, strict=True))
        if not error <= 1e-7 * sum(tensor.norm() for tensor in results[1]):
            raise Unsupported("its traced form gives other outputs or gradients")
