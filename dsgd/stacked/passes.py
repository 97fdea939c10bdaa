"""The forward and backward pass of one stack."""

import threading
from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from dsgd.data.batches import each_tensor
from dsgd.data.items import Tree
from dsgd.problem import Problem
from dsgd.stacked.program import Program
from dsgd.training.exchange import even_ranges
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient

USERS_CODE = threading.Lock()
"""A Dataset or a loss need not be safe to call from several threads."""


def stacks(workers: int, lanes: int, size: int) -> list[slice]:
    """Of up to `size` workers, in equal shares for the lanes. The large ones come first."""
    rows = (
        slice(share.start + own.start, share.start + own.stop)
        for share in even_ranges(workers, lanes)
        for own in even_ranges(len(share), -(-len(share) // max(size, 1)))
    )
    return sorted(rows, key=lambda own: own.start - own.stop)


class Pass:
    def __init__(
        self, problem: Problem, program: Program, models: Models, gradient: Gradient, rows: slice
    ) -> None:
        self._objective, self._program, self.rows = problem.objective, program, rows
        self._count = rows.stop - rows.start
        weights = models.layout.views(models.weights[rows])
        leaves = {name: view.detach().requires_grad_() for name, view in weights.items()}
        self._leaves = list(leaves.values())
        out = models.layout.views(gradient.rows[rows])
        self.stack = program.stack(self._count, leaves | models.buffers_of(rows), out)
        self._out = list(out.values())
        self._used = gradient.used[rows]
        self._read = np.ones((self._count, len(program.reaches)), bool)
        """Which outputs each worker's latest loss has read."""
        self._note_use()

    def seed(self, seeds: Sequence[int]) -> None:
        """From those of the whole cohort."""
        for generator, seed in zip(self.stack.generators, seeds[self.rows], strict=True):
            generator.manual_seed(seed)

    @torch.enable_grad()
    def __call__(self, inputs: Tree, targets: Tree) -> Tensor:
        """From the workers' batches, one after another, to their losses."""
        outputs = self._program(self.stack, each_tensor(self._split, inputs))
        losses = self._losses(outputs, targets).view(self._count, -1).mean(1)
        if losses.requires_grad:
            gradients = torch.autograd.grad(losses.sum(), self._leaves, allow_unused=True)
            for out, values in zip(self._out, gradients, strict=True):
                if values is not None:  # otherwise it is unused, or went straight to its sink
                    out.copy_(values)
        if not self._objective.is_built_in:
            self._note_use()
        for out in self._unused:
            out.zero_()
        return losses.detach()

    def _split(self, batches: Tensor) -> Tensor:
        return batches.unflatten(0, (self._count, -1))

    def _losses(self, outputs: Tree, targets: Tree) -> Tensor:
        if self._objective.is_built_in:
            return self._objective.example_losses(outputs.flatten(0, 1), targets)
        # A user's loss may compare the examples of a batch, so it sees one worker's at a time.
        targets, self._read[:] = each_tensor(self._split, targets), False
        with USERS_CODE:
            return torch.stack([self._own_losses(k, outputs, targets) for k in range(self._count)])

    def _own_losses(self, worker: int, outputs: Tree, targets: Tree) -> Tensor:
        """The loss gets copies, which it may change."""
        pair = tree_map(
            lambda own: own[worker].clone(memory_format=torch.contiguous_format), (outputs, targets)
        )
        for index, output in enumerate(tree_leaves(pair[0])):
            if output.requires_grad:
                output.register_hook(partial(self._note_read, worker, index))
        return self._objective.example_losses(*pair)

    def _note_read(self, worker: int, output: int, _: Tensor) -> None:
        self._read[worker, output] = True

    def _note_use(self) -> None:
        used = self._read @ self._program.reaches
        self._used.copy_(torch.from_numpy(used))
        self._unused = list(compress(self._out, ~used.any(0)))
