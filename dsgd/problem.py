"""An experiment with its data read and its parts built and checked: all that a cohort needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dsgd import randomness
from dsgd.data.batches import Batches, InputFormat
from dsgd.data.examples import Examples, Tree
from dsgd.data.lazy_batches import batches_of
from dsgd.data.targets import Task
from dsgd.models.attributes import preserved_attributes
from dsgd.models.network import Network
from dsgd.objective import Objective
from dsgd.settings import Experiment
from dsgd.stability.pairs import Pairs
from dsgd.topology import Topology

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Problem:
    experiment: Experiment
    """Complete: nothing in it is `auto` except where it runs."""
    splits: dict[str, Examples]
    input_format: InputFormat
    task: Task
    shards: list[np.ndarray]
    pieces: list[np.ndarray]
    """Each shard as its sampler sees it: [examples, 1], or [fixed batches, batch size]."""
    network: Network
    objective: Objective
    topology: Topology
    algorithm: Any
    solutions: np.ndarray | None = None
    """Of a generated problem, one for each repeat."""
    true_labels: np.ndarray | None = None
    """The class of each training example before label noise, if it has one."""
    starts: dict[str, np.ndarray] = field(default_factory=dict)
    """The parameters in which the workers differ at first, as [workers, ...]."""
    pairs: Pairs | None = None
    """None without twins."""
    machine_share: float = 1.0
    """Of a machine's memory. Trials that run side by side divide it."""

    @property
    def dtype(self) -> torch.dtype:
        return weight_type(self.experiment)

    @property
    def user_objects(self) -> tuple[object, ...]:
        """Those whose Python attributes are part of a run's state."""
        return self.network.module, self.objective.loss

    def is_augmented(self) -> bool:
        """Then training sees an example differently each time."""
        train = self.splits["train"]
        return bool(self.input_format.augment or (train.is_lazy and train.inputs.reader.is_random))

    def batches(self, split: str, device: torch.device = CPU) -> Batches:
        return batches_of(self.splits[split], self.input_format, self.dtype, device)

    def trial_batch(self, size: int | None = None) -> tuple[Tree, Tree]:
        """A batch, by default of the training size, for checks that no layout may change."""
        indices = np.arange(size or self.experiment.batch_size) % len(self.splits["train"])
        return self.batches("train").take(indices)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For passes in training mode that leave no trace in tensors, attributes or generators."""
        untouched = preserved_attributes(*self.user_objects)
        with randomness.preserved_globals(), untouched, self.network.stand_ins():
            self.network.start_training()
            yield

    def preprocessing(self) -> dict[str, Any]:
        """What is needed to use the trained model on new examples."""
        scaling = self.input_format.normalization
        return {
            "normalization": scaling
            and {"mean": scaling.mean.tolist(), "std": scaling.std.tolist()},
            "labels": self.task.labels,
        }

    def autocast(self, device: torch.device) -> torch.autocast:
        enabled = self.experiment.precision == "bfloat16"
        return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def evaluation_order(experiment: Experiment, examples: Examples) -> np.ndarray:
    """A split's examples at random. The first `eval.max_examples` of them are evaluated."""
    purpose = randomness.Purpose.EVALUATION
    return randomness.permutation(experiment.data_seed, purpose, len(examples))


def evaluated_examples(experiment: Experiment, splits: dict[str, Examples]) -> int:
    limit = experiment.eval.max_examples
    return sum(min(len(part), limit or len(part)) for part in splits.values())


def weight_type(experiment: Experiment) -> torch.dtype:
    return torch.float64 if experiment.precision == "float64" else torch.float32
