"""What is minimized, and what else is measured."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from dsgd import lookup, losses
from dsgd.data.items import IGNORED_TOKEN, Tree
from dsgd.data.targets import Task
from dsgd.errors import InputError
from dsgd.settings import Experiment

_CLASS_LOSSES = {
    *(losses.cross_entropy, functional.cross_entropy, functional.nll_loss),
    *(nn.CrossEntropyLoss, nn.NLLLoss, functional.multi_margin_loss, nn.MultiMarginLoss),
}
_VALUE_LOSSES = {
    *(losses.mse, functional.mse_loss, functional.l1_loss, nn.MSELoss, nn.L1Loss),
    *(losses.half_squares, losses.amplitude),
    *(functional.huber_loss, functional.smooth_l1_loss, nn.HuberLoss, nn.SmoothL1Loss),
}
_BINARY_LOSSES = {
    *(functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits),
    *(nn.BCELoss, nn.BCEWithLogitsLoss),
}


def targets_wanted(loss: lookup.Source) -> str:
    """`classes`, `values`, `binary`, `auto`, or `stored` for a loss whose needs are unknown."""
    if loss == "auto":
        return "auto"
    kind = _kind(lookup.resolve("loss", loss))
    if kind in _BINARY_LOSSES:
        return "binary"
    return "classes" if kind in _CLASS_LOSSES else "values" if kind in _VALUE_LOSSES else "stored"


@dataclass(frozen=True)
class Scoring:
    """How outputs are compared with labels."""

    threshold: float = 0.0
    """Of a single output, above which it means the second class."""
    labels: tuple[int, ...] | None = None
    """The target that each class index stands for, unless the targets are indices."""

    def hits(self, outputs: Tensor, targets: Tensor) -> Tensor:
        predicted = losses.predictions(outputs - self.threshold, targets)
        if self.labels is not None:
            predicted = targets.new_tensor(self.labels)[predicted]
        return predicted == targets


@dataclass(frozen=True)
class Objective:
    loss: Callable[..., Tensor]
    metrics: dict[str, Callable[[Tree, Tree], Any]]
    scoring: Scoring | None = None
    """None where accuracy has no meaning."""

    @classmethod
    def build(cls, experiment: Experiment, task: Task) -> "Objective":
        source = experiment.loss
        if source == "auto":
            if task.outputs is None:
                raise InputError("loss: targets that are a dict or a tuple need one of your own.")
            source = "mse" if task.labels is None else "cross_entropy"
        loss = lookup.resolve("loss", source)
        loss = lookup.call("loss", loss, {}) if inspect.isclass(loss) else loss
        if getattr(_kind(loss), "__module__", "").startswith("torch.nn"):
            loss = _TorchLoss(loss)
        metrics = {name: lookup.resolve("metrics", f) for name, f in experiment.metrics.items()}
        return cls(loss, metrics)

    @property
    def is_built_in(self) -> bool:
        """Then an example's loss does not depend on the rest of its batch."""
        return getattr(self.loss, "__module__", None) == losses.__name__

    def example_losses(self, outputs: Tree, targets: Tree) -> Tensor:
        """One loss for each example: the mean over its labelled positions, if it has several."""
        values = self.loss(outputs, targets, reduction="none")
        if values.ndim == 1:
            return values
        if getattr(targets, "shape", None) == values.shape and not targets.is_floating_point():
            return values.flatten(1).sum(1) / (targets != IGNORED_TOKEN).flatten(1).sum(1).clamp(1)
        return values.flatten(1).mean(1)


class _TorchLoss:
    """A function or module of `torch.nn`, given its targets in the shape and type it needs."""

    def __init__(self, loss: Any) -> None:
        self._loss = deepcopy(loss)

    def __call__(self, output: Tensor, target: Tensor, reduction: str) -> Tensor:
        if _kind(self._loss) in _CLASS_LOSSES:
            output = losses.classes_second(output, target)
        elif output.numel() == target.numel():
            target = target.reshape(output.shape).to(output.dtype)
        if not isinstance(self._loss, nn.Module):
            return self._loss(output, target, reduction=reduction)
        vars(self._loss)["reduction"] = reduction
        return self._loss.to(output)(output, target)  # class weights follow the output


def _kind(loss: Any) -> Any:
    loss = loss.func if isinstance(loss, partial) else loss
    return loss if inspect.isroutine(loss) or inspect.isclass(loss) else type(loss)
