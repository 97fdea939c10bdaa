"""Gradients stack by stack."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dsgd.data.batches import Batches
from dsgd.problem import Problem
from dsgd.stacked.program import Program
from dsgd.training.exchange import even_ranges
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient

STACK_VALUES = 2**24
"""A stack holds as many workers as keep its pass within about this many values."""
WIDE_CHANNELS = 16
"""Convolutions this wide fill the vector units alone, and grouping large ones slows them."""


class StackedGradients:
    def __init__(
        self,
        problem: Problem,
        program: Program,
        models: Models,
        batches: Batches,
        gradient: Gradient,
    ) -> None:
        workers = len(models.weights)
        widths = [m.out_channels for m in program.module.modules() if isinstance(m, nn.Conv2d)]
        limit = STACK_VALUES // 8 if min(widths, default=0) >= WIDE_CHANNELS else STACK_VALUES
        stacks = min(workers, -(-workers * program.values_per_worker // limit))
        self._passes = [
            _Pass(problem, program, models, batches, gradient, slice(rows.start, rows.stop))
            for rows in even_ranges(workers, stacks)
        ]

    def compute(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        """Fill the gradient, and return each worker's loss."""
        return torch.cat([one(indices, seeds) for one in self._passes])


class _Pass:
    """The forward and backward pass of one stack."""

    def __init__(
        self,
        problem: Problem,
        program: Program,
        models: Models,
        batches: Batches,
        gradient: Gradient,
        rows: slice,
    ) -> None:
        self._objective, self._program, self._rows = problem.objective, program, rows
        self._batches = batches
        weights = models.layout.views(models.weights[rows])
        leaves = {name: view.detach().requires_grad_() for name, view in weights.items()}
        self._leaves = list(leaves.values())
        out = models.layout.views(gradient.rows[rows])
        self._stack = program.stack(rows.stop - rows.start, leaves | models.buffers_of(rows), out)
        self._out = list(out.values())
        self._unused = [view for name, view in out.items() if name not in program.used]
        gradient.used[rows] = torch.tensor([name in program.used for name in out])

    @torch.enable_grad()
    def __call__(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        indices = indices[self._rows]
        inputs, targets = self._batches.draw(indices, seeds[self._rows])
        for generator, seed in zip(self._stack.generators, seeds[self._rows], strict=True):
            generator.manual_seed(seed)
        outputs = self._program(self._stack, inputs.unflatten(0, indices.shape))
        losses = self._losses(outputs, targets).view(indices.shape).mean(1)
        gradients = torch.autograd.grad(losses.sum(), self._leaves, allow_unused=True)
        for out, values in zip(self._out, gradients, strict=True):
            if values is not None:  # otherwise it went straight to its sink
                out.copy_(values)
        for out in self._unused:
            out.zero_()
        return losses.detach()

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._objective.is_built_in:
            return self._objective.example_losses(outputs.flatten(0, 1), targets)
        # A user's loss may compare the examples of a batch, so it sees one worker's at a time.
        targets = tree_map(lambda values: values.unflatten(0, (len(outputs), -1)), targets)
        return torch.stack(
            [
                self._objective.example_losses(
                    output.contiguous(), tree_map(itemgetter(k), targets)
                )
                for k, output in enumerate(outputs)
            ]
        )
