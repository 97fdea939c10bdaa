"""The forward and backward pass of one stack."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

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
        self._unused = [view for name, view in out.items() if name not in program.used]
        gradient.used[rows] = torch.tensor([name in program.used for name in out])

    def seed(self, seeds: Sequence[int]) -> None:
        """From those of the whole cohort."""
        for generator, seed in zip(self.stack.generators, seeds[self.rows], strict=True):
            generator.manual_seed(seed)

    @torch.enable_grad()
    def __call__(self, inputs: Tree, targets: Tree) -> Tensor:
        """From the workers' batches, one after another, to their losses."""
        outputs = self._program(self.stack, each_tensor(self._split, inputs))
        losses = self._losses(outputs, targets).view(self._count, -1).mean(1)
        gradients = torch.autograd.grad(losses.sum(), self._leaves, allow_unused=True)
        for out, values in zip(self._out, gradients, strict=True):
            if values is not None:  # otherwise it went straight to its sink
                out.copy_(values)
        for out in self._unused:
            out.zero_()
        return losses.detach()

    def _split(self, batches: Tensor) -> Tensor:
        return batches.unflatten(0, (self._count, -1))

    def _losses(self, outputs: Tree, targets: Tree) -> Tensor:
        if self._objective.is_built_in:
            return self._objective.example_losses(outputs.flatten(0, 1), targets)
        # A user's loss may compare the examples of a batch, so it sees one worker's at a time.
        pairs = outputs, each_tensor(self._split, targets)
        with USERS_CODE:
            own = (tree_map(lambda x, k=k: x[k].contiguous(), pairs) for k in range(self._count))
            return torch.stack([self._objective.example_losses(*pair) for pair in own])
