"""Gradients worker by worker, through the user's module as it is. Works for any module."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dsgd.data.batches import Batches
from dsgd.problem import Problem
from dsgd.randomness import seed_globals
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient


class PlainGradients:
    def __init__(
        self, problem: Problem, models: Models, batches: Batches, gradient: Gradient
    ) -> None:
        self._problem, self._models, self._gradient = problem, models, gradient
        self._device = models.weights.device
        self._batches = batches
        self._workers = [
            (models.layout.views(weights), models.buffers_of(row), models.layout.views(out))
            for row, (weights, out) in enumerate(zip(models.weights, gradient.rows, strict=True))
        ]

    def compute(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        """Fill the gradient, and return each worker's loss."""
        models, problem = self._models, self._problem
        losses, used = [], []
        for (weights, buffers, out), batch, seed in zip(self._workers, indices, seeds, strict=True):
            inputs, targets = self._batches.draw(batch[None], [seed])
            models.bind(weights, buffers)
            seed_globals(seed, self._device)
            with torch.enable_grad(), problem.autocast(self._device):
                loss = problem.objective.example_losses(models.network(inputs), targets).mean()
            if loss.requires_grad:
                loss.backward()
            models.keep_assignments(weights, buffers)
            used.append(models.take_gradients(out))
            losses.append(loss.detach())
        self._gradient.used.copy_(torch.tensor(used))
        return torch.stack(losses)
