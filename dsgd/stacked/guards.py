"""Trials that the fast path must pass on a user's model and loss before it is used."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from operator import itemgetter
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from dsgd import randomness
from dsgd.data.items import Tree
from dsgd.models.attributes import contents
from dsgd.problem import CPU, Problem
from dsgd.stacked.inference import FastInference, suits
from dsgd.stacked.stack import Unsupported

if TYPE_CHECKING:
    from dsgd.stacked.program import Program

CHECKED_EXAMPLES = 6


def check_loss(problem: Problem, outputs: Tree, targets: Tree) -> None:
    objective = problem.objective
    draws, held = randomness.globals_fingerprint(), contents(objective.loss)
    if objective.example_losses(outputs, targets).requires_grad:
        raise Unsupported("a loss that reads the model's parameters")
    if randomness.globals_fingerprint() != draws:
        raise Unsupported("a loss that draws random numbers")
    if contents(objective.loss) != held:
        raise Unsupported("a loss that changes its attributes")


def check_training(problem: Problem, specialize: Callable[[Tree], "Program"]) -> None:
    """A last guard, for what a trace cannot see, such as a custom backward.

    On a few examples, the program must give the module's own outputs and gradients. In float64
    a fault cannot pass for rounding, nor rounding for a fault.
    """
    network, inputs = problem.network, _examples(problem)
    with network.stand_ins(noise=0.1, dtype=torch.float64), _strictly_in_float64():
        parameters = list(network.trainable.values())
        program = specialize(inputs)
        named = [*network.trainable.items(), *network.module.named_buffers()]
        stack = program.stack(1, {name: tensor[None] for name, tensor in named}, {})
        stack.generators[0].manual_seed(0)
        torch.default_generator.manual_seed(0)
        results = []
        for run in (lambda x: program(stack, tree_map(itemgetter(None), x)), network):
            output = _flat(run(tree_map(Tensor.clone, inputs)))
            total = output @ torch.arange(1, len(output) + 1).sin()
            results.append(
                [output, *torch.autograd.grad(total, parameters, materialize_grads=True)]
            )
        error = sum((a - b).norm() for a, b in zip(*results, strict=True))
        if not error <= 1e-7 * sum(tensor.norm() for tensor in results[1]):
            raise Unsupported("its traced form gives other outputs or gradients")


@torch.no_grad()
def check_evaluation(problem: Problem) -> None:
    """Activations lie in another order there, which would show in dropout masks, for one."""
    network, results = problem.network, []
    with problem.rehearsal(), network.stand_ins(0.1, torch.float64), _strictly_in_float64():
        network.module.eval()
        for kernels in (FastInference() if suits(network.module) else nullcontext(), nullcontext()):
            randomness.seed_globals(0, CPU)
            inputs = _examples(problem)
            with kernels:
                outputs = network(inputs)
            results.append(_flat(outputs))
    if not torch.allclose(results[0], results[1], rtol=1e-7, atol=1e-9, equal_nan=True):
        raise Unsupported("its evaluation depends on the order of tensors in memory")


def _examples(problem: Problem) -> Tree:
    inputs = problem.trial_batch(CHECKED_EXAMPLES)[0]
    return tree_map(lambda own: own.double() if own.is_floating_point() else own, inputs)


def _flat(outputs: Tree) -> Tensor:
    return torch.cat([own.flatten() for own in tree_leaves(outputs)])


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
