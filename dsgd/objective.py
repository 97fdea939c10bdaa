"""What is minimized, and what else is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dsgd import lookup, losses
from dsgd.data.examples import Tree
from dsgd.data.targets import Task
from dsgd.errors import InputError
from dsgd.settings import Experiment


@dataclass(frozen=True)
class Objective:
    loss: Callable[..., Tensor]
    metrics: dict[str, Callable[[Tree, Tree], Any]]
    classifies: bool
    """Accuracy has a meaning."""

    @classmethod
    def build(cls, experiment: Experiment, task: Task) -> "Objective":
        loss = experiment.loss
        if loss == "auto":
            if task.outputs is None:
                raise InputError(
                    "loss: targets that are a dict or a tuple need a loss of your own."
                )
            loss = "mse" if task.labels is None else "cross_entropy"
        metrics = {name: lookup.resolve("metrics", f) for name, f in experiment.metrics.items()}
        return cls(lookup.resolve("loss", loss), metrics, task.labels is not None)

    @property
    def is_built_in(self) -> bool:
        """Then an example's loss does not depend on the rest of its batch."""
        return self.loss in (losses.cross_entropy, losses.mse)

    def example_losses(self, outputs: Tree, targets: Tree) -> Tensor:
        """One loss for each example: the mean over its positions, if it has several."""
        values = self.loss(outputs, targets, reduction="none")
        return values.flatten(1).mean(1) if values.ndim > 1 else values
