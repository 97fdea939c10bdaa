"""Gradients stack by stack, on the CPU."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from dsgd.cost import flops_per_batch
from dsgd.data.batches import Batches
from dsgd.problem import Problem
from dsgd.stacked.lanes import in_lanes
from dsgd.stacked.passes import USERS_CODE, Pass, stacks
from dsgd.stacked.program import Program
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient

STACK_VALUES = 2**22
"""A stack holds as many workers as keep its pass within about this many values a thread."""
LANE_FLOPS = 3e8
"""A worker's pass with less work has operations so short that lanes would queue for Python."""
MAX_LANES = 4
"""A tenth or more of a pass is Python, for which lanes take turns."""
ALL_LANES_VALUES = 2**27
"""Lanes hold at most about this many values together."""


class StackedGradients:
    def __init__(
        self,
        problem: Problem,
        program: Program,
        models: Models,
        batches: Batches,
        gradient: Gradient,
    ) -> None:
        workers, threads = len(models.weights), torch.get_num_threads()
        self._lanes = _lane_count(problem, program, workers, threads)
        size = STACK_VALUES * (threads // self._lanes) // program.values_per_worker
        rows = stacks(workers, self._lanes, size)
        self._passes = [Pass(problem, program, models, gradient, own) for own in rows]
        self._batches, self._is_lazy = batches, problem.splits["train"].is_lazy
        self._losses = models.weights.new_zeros(workers)

    def compute(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        """Fill the gradient, and return each worker's loss."""

        def run(one: Pass) -> None:
            with USERS_CODE if self._is_lazy else nullcontext():
                batch = self._batches.draw(indices[one.rows], seeds[one.rows])
            one.seed(seeds)
            self._losses[one.rows] = one(*batch)

        in_lanes(self._lanes, run, self._passes)
        return self._losses


def _lane_count(problem: Problem, program: Program, workers: int, threads: int) -> int:
    """The most that leave few threads idle, at the end of a step or through all of it."""
    if threads == 1 or flops_per_batch(problem) < LANE_FLOPS:
        return 1
    most = min(workers, threads, MAX_LANES, ALL_LANES_VALUES // program.values_per_worker)

    def busy_share(count: int) -> float:
        return workers / -(-workers // count) * (threads // count) / threads

    return max((count for count in range(2, most + 1) if busy_share(count) >= 0.8), default=1)
