"""torch.optim's rules, split from the weight update so that gossip can come in between."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dsgd.copies import to_device
from dsgd.settings import OptimizerSettings
from dsgd.training.rows import RowLayout, column_blocks


@dataclass(frozen=True)
class Gradient:
    rows: Tensor
    """[workers, weights], zero where a parameter was not used."""
    used: Tensor
    """[workers, parameters] on the CPU. An unused parameter gets no step, nor any decay."""


@dataclass(frozen=True)
class Update:
    """The optimizer's whole step: U = lr × direction."""

    direction: Tensor
    lr: float


class Optimizer:
    """Turns each worker's gradient into its direction, in place."""

    def __init__(
        self, settings: OptimizerSettings, layout: RowLayout, state: Callable[..., Tensor]
    ) -> None:
        self._settings, self._layout, self._state = settings, layout, state

    def redirect(self, gradient: Gradient, weights: Tensor) -> None:
        settings = self._settings
        if settings.clip_norm is not None:
            norms = torch.linalg.vector_norm(gradient.rows, dim=1, keepdim=True)
            gradient.rows.mul_((settings.clip_norm / (norms + 1e-6)).clamp(max=1))
        if settings.name == "sgd":
            if settings.momentum or settings.weight_decay:
                for part, _ in self._parts(gradient):
                    self._sgd(gradient.rows[part], weights[part], part)
            return
        steps = self._state("optimizer/adam_steps", gradient.used.shape[1], torch.float64)
        steps += to_device(gradient.used, steps.device)
        # Bias corrections differ between parameters only once one of them has missed a step.
        # Asking a GPU whether they do would wait for it.
        apart = not steps.is_cpu or bool((steps != steps[:, :1]).any())
        for part, index in self._parts(gradient, apart):
            self._adam(gradient.rows[part], weights[part], part, steps[part[0], index, None])

    def _parts(
        self, gradient: Gradient, apart: bool = False
    ) -> Iterator[tuple[tuple[slice, slice], int]]:
        """Blocks of (rows, columns) that cover what was used, each with a parameter's index."""
        if gradient.used.all() and not apart:
            yield from (((slice(None), block), 0) for block in column_blocks(gradient.rows))
            return
        for index, columns in enumerate(self._layout.columns.values()):
            users = gradient.used[:, index]
            if users.all():
                yield (slice(None), columns), index
            else:
                for row in users.nonzero()[:, 0].tolist():
                    yield (slice(row, row + 1), columns), index

    def _sgd(self, gradient: Tensor, weights: Tensor, part: tuple[slice, slice]) -> None:
        settings = self._settings
        if settings.weight_decay:
            gradient.add_(weights, alpha=settings.weight_decay)
        if settings.momentum:
            velocity = self._state("optimizer/momentum")[part]
            torch.add(gradient, velocity, alpha=settings.momentum, out=velocity)
            if settings.nesterov:
                gradient.add_(velocity, alpha=settings.momentum)
            else:
                gradient.copy_(velocity)

    def _adam(
        self, gradient: Tensor, weights: Tensor, part: tuple[slice, slice], steps: Tensor
    ) -> None:
        settings = self._settings
        beta1, beta2 = settings.betas
        if settings.weight_decay and settings.name == "adam":
            gradient.add_(weights, alpha=settings.weight_decay)
        mean = self._state("optimizer/adam_mean")[part].lerp_(gradient, 1 - beta1)
        square = self._state("optimizer/adam_square")[part].mul_(beta2)
        square.addcmul_(gradient, gradient, value=1 - beta2)
        # m̂ / (√v̂ + ε), with both bias corrections moved into the denominator.
        first, second = 1 - beta1**steps, (1 - beta2**steps).sqrt()
        scale, shift = (first / second).to(mean.dtype), (first * settings.eps).to(mean.dtype)
        torch.div(mean, square.sqrt().mul_(scale).add_(shift), out=gradient)
        if settings.weight_decay and settings.name == "adamw":
            gradient.add_(weights, alpha=settings.weight_decay)
