"""Tracing a module into a program that runs a stack of workers at once."""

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

log = logging.getLogger(__name__)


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
    network.start_training()
    try:
        with torch.no_grad(), randomness.preserved_globals():
            with network.preserved_buffers():
                program = _trace(network.module, problem.trial_batch()[0])
            _check_against_module(program, problem)
    except Exception as error:  # tracing runs the user's code on stand-ins, and may raise anything
        log.debug("Using the plain path: %s: %s", type(error).__name__, error)
        return None
    return program


def _trace(module: nn.Module, inputs: Any) -> Program:
    graph = _symbolic_graph(module)
    pool_before_relu(module, graph)
    first, *body, last = graph.nodes
    if not isinstance(inputs, Tensor) or not isinstance(last.args[0], fx.Node):
        raise Unsupported("inputs or outputs that are not one tensor")
    interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    with torch.enable_grad():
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


def _symbolic_graph(module: nn.Module) -> fx.Graph:
    """A trace records one pass, so anything that could differ in the next one rules it out."""
    for layer in module.modules():
        if any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks")):
            raise Unsupported("hooks")
        if "forward" in vars(layer):
            raise Unsupported("a replaced forward method")
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters()):
        raise Unsupported("gradient hooks")
    tracer = fx.Tracer()
    if tracer.is_leaf_module(module, ""):
        raise Unsupported("a bare layer")
    tracer.proxy_buffer_attributes = True
    attributes = {layer: dict(vars(layer)) for layer in module.modules()}
    buffers = {layer: dict(layer._buffers) for layer in module.modules()}
    draws = randomness.globals_fingerprint()
    try:
        graph = tracer.trace(module)
        for layer, before in attributes.items():
            if any(before.get(name) is not value for name, value in vars(layer).items()):
                raise Unsupported("a forward pass that sets attributes")
    finally:
        for layer, before in attributes.items():  # tracing may have left stand-ins behind
            vars(layer).clear()
            vars(layer).update(before)
            layer._buffers.update(buffers[layer])
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("random draws in Python")
    return graph


def _is_about_shapes(node: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    if not any(isinstance(values[source], Tensor) for source in node.all_input_nodes):
        return node.op != "get_attr"
    asked = node.args[1] if node.target is getattr else node.target
    return asked in ("size", "dim", "shape", "ndim")


def _check_against_module(program: Program, problem: Problem) -> None:
    """A last guard: on one batch and seed, the program must give the module's own output."""
    network = problem.network
    buffers = {name: buffer[None].clone() for name, buffer in network.module.named_buffers()}
    stack = program.stack(1, buffers, {})
    stack.generators[0].manual_seed(0)
    actual = program(stack, problem.trial_batch()[0][None])[0]
    inputs, targets = problem.trial_batch()
    torch.default_generator.manual_seed(0)
    with network.preserved_buffers():
        expected = network(inputs)
    if not (actual - expected).norm() <= 1e-3 * expected.norm():
        raise Unsupported("its traced form gives another output")
    draws = randomness.globals_fingerprint()
    problem.objective.example_losses(expected, targets)
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("a loss that draws random numbers")
