"""Rough costs of a run, for choosing a layout, for `--dry-run` and for the time on a network."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dsgd.memory import parameter_count
from dsgd.problem import Problem

CORE_FLOPS = 50e9
"""What one core sustains over a whole training step."""
GPU_FLOPS = 10e12
"""The same for a GPU. This one is assumed, not measured."""


def flops_per_batch(problem: Problem) -> float:
    """One worker's forward and backward pass. Counted, not timed, so that it repeats.

    torch's own counter takes over a second to import, and misses fused layers such as an LSTM's.
    """
    network, counts = problem.network, []

    def count(layer: nn.Module, inputs: Any, outputs: Any) -> None:
        """Each weight meets each position of its layer's output once."""
        output = next(iter(tree_leaves(outputs)), None)
        if isinstance(output, Tensor) and output.ndim and not isinstance(layer, nn.Embedding):
            features = getattr(layer, "out_channels", output.shape[-1])
            weights = sum(p.numel() for p in layer.parameters(recurse=False) if p.ndim > 1)
            counts.append(2 * weights * output.numel() // max(features, 1))

    with torch.no_grad(), problem.rehearsal(), ExitStack() as hooks:
        for layer in network.module.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # those take no hooks
                hooks.enter_context(layer.register_forward_hook(count))
        network(problem.trial_batch()[0])
    least = 2 * parameter_count(problem) * problem.experiment.batch_size
    return 3 * max(sum(counts), least)


def step_seconds(problem: Problem, device: torch.device) -> float:
    """What a step would take a worker that had a core or a GPU to itself."""
    if (stated := problem.experiment.network.step_ms) != "auto":
        return stated / 1e3
    return flops_per_batch(problem) / (GPU_FLOPS if device.type == "cuda" else CORE_FLOPS)
