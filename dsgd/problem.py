"""An experiment with its data read and its parts built and checked: all that a cohort needs."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dsgd import lookup, losses, randomness
from dsgd.data.batches import Batches, InputFormat, Normalization
from dsgd.data.examples import Examples, Tree
from dsgd.data.partition import partition
from dsgd.data.splits import read_corpus, split
from dsgd.data.targets import Task, encode_targets
from dsgd.errors import InputError
from dsgd.models.network import Network
from dsgd.objective import Objective
from dsgd.randomness import Purpose
from dsgd.settings import Experiment
from dsgd.topology import Topology, build_topology

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Problem:
    experiment: Experiment
    """Complete: nothing in it is `auto` except where it runs."""
    splits: dict[str, Examples]
    input_format: InputFormat
    task: Task
    shards: list[np.ndarray]
    network: Network
    objective: Objective
    topology: Topology
    algorithm: Any

    @property
    def dtype(self) -> torch.dtype:
        return _weight_type(self.experiment)

    def batches(self, split: str, device: torch.device = CPU) -> Batches:
        return Batches(self.splits[split], self.input_format, self.dtype, device)

    def trial_batch(self) -> tuple[Tree, Tree]:
        """A batch of the training size, for checks that must not depend on the layout."""
        size, count = self.experiment.batch_size, len(self.splits["train"])
        return self.batches("train").take(np.arange(size) % count)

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


def prepare(experiment: Experiment) -> Problem:
    """Raises `InputError` for whatever would stop the run at its first step."""
    seed, data = experiment.seed, experiment.data
    topology = build_topology(experiment)
    algorithm = _build_algorithm(experiment)
    if getattr(algorithm, "ignores_topology", False):
        experiment = experiment.override({"topology": "complete", "topology.args": {}})
        topology = Topology(experiment.workers)

    corpus, task = encode_targets(read_corpus(data, seed), experiment.loss)
    splits = split(corpus, data, seed)
    train = splits["train"]
    shards = partition(data.partition, len(train), experiment.workers, seed)
    objective = Objective.build(experiment, task)

    shape = train.inputs.shape[1:] if isinstance(train.inputs, np.ndarray) else None
    network = Network(partial(_build_module, experiment, shape, task.outputs))
    with randomness.seeded(seed, Purpose.FORWARD):
        if shape is None or (not corpus.images and _takes_token_ids(network, train, experiment)):
            form = InputFormat(token_ids=True)
        elif data.normalize:
            form = InputFormat(normalization=Normalization.fit(train.inputs, corpus.images))
        else:
            form = InputFormat()
        experiment = _completed(experiment, splits)
        problem = Problem(
            experiment, splits, form, task, shards, network, objective, topology, algorithm
        )
        return _tried(problem)


def evaluated_examples(experiment: Experiment, splits: dict[str, Examples]) -> int:
    limit = experiment.eval.max_examples
    return sum(min(len(part), limit or len(part)) for part in splits.values())


def _weight_type(experiment: Experiment) -> torch.dtype:
    return torch.float64 if experiment.precision == "float64" else torch.float32


def _build_algorithm(experiment: Experiment) -> Any:
    settings = experiment.algorithm
    algorithm = lookup.call("algorithm", lookup.resolve("algorithm", settings.name), settings.args)
    if not hasattr(algorithm, "step"):
        raise InputError("algorithm: the class needs a method step(cohort, gossip).")
    return algorithm


def _build_module(
    experiment: Experiment, input_shape: tuple[int, ...] | None, classes: int | None
) -> nn.Module:
    settings = experiment.model
    function = lookup.resolve("model", settings.name)
    known = {"input_shape": input_shape, "classes": classes}
    offered = {name: value for name, value in known.items() if value is not None}
    with randomness.seeded(experiment.seed, Purpose.START):
        module = lookup.call("model", function, settings.args, **offered)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model: {lookup.describe(settings.name)} must return a torch.nn.Module, "
            f"and returned a {type(module).__name__}."
        )
    dtype = _weight_type(experiment)
    # `to(dtype)` would also cast complex tensors, and lose their imaginary part.
    return (module.double() if dtype == torch.float64 else module.float()).cpu()


def _takes_token_ids(network: Network, train: Examples, experiment: Experiment) -> bool:
    """Integers are token ids if the model runs on them as integers, and otherwise features."""
    if train.inputs.dtype.kind not in "iu":
        return False
    batches = Batches(train, InputFormat(token_ids=True), _weight_type(experiment), CPU)
    network.module.eval()
    try:
        with torch.no_grad():
            network(batches.take(np.arange(2) % len(train))[0])
    except IndexError:  # an embedding that is too small, which the trial step will report
        return True
    except Exception:
        return False
    return True


def _completed(experiment: Experiment, splits: dict[str, Examples]) -> Experiment:
    evaluation = experiment.eval
    if evaluation.every == "auto":
        wanted = 4 * evaluated_examples(experiment, splits)
        in_fifty_steps = 50 * experiment.workers * experiment.batch_size
        evaluation = replace(evaluation, every=50 * -(-wanted // in_fifty_steps))
    optimizer = experiment.optimizer.resolved(experiment.steps)
    return replace(experiment, eval=evaluation, optimizer=optimizer)


def _tried(problem: Problem) -> Problem:
    """Run the model, loss and metrics on one batch, leaving the model's state as it was."""
    network, objective = problem.network, problem.objective
    inputs, targets = problem.trial_batch()
    given = f" of shape {[*inputs.shape]}" if isinstance(inputs, Tensor) else ""
    with _blamed_on("model", f"a batch{given}"), problem.autocast(CPU):
        if any(map(nn.parameter.is_lazy, network.module.parameters())):
            network.module.eval()
            network(inputs)
        with network.preserved_buffers(), torch.no_grad():
            network.start_training()
            outputs = network(inputs)
    network.check()

    classes = problem.task.outputs
    scored = objective.classifies and _scores_classes(outputs, targets)
    if scored and objective.loss is losses.cross_entropy and classes is not None:
        width = losses.class_count(outputs, targets)
        if width < classes:
            raise InputError(f"model: it scores {width} classes, and the data has {classes}.")
    with _blamed_on("loss", "the model's output"), problem.autocast(CPU):
        values = objective.example_losses(outputs, targets)
    if values.shape != (problem.experiment.batch_size,):
        raise InputError(
            'loss: with reduction="none" it must give a value for each example, '
            f"and gave shape {[*values.shape]} for {problem.experiment.batch_size} examples."
        )
    return replace(problem, objective=replace(objective, classifies=scored))


def _scores_classes(outputs: Tree, targets: Tensor) -> bool:
    if not isinstance(outputs, Tensor):
        return False
    try:
        return losses.predictions(outputs, targets).shape == targets.shape
    except IndexError:
        return False


@contextmanager
def _blamed_on(key: str, given: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not lookup.is_library(frame.filename)]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(
            f"{key}: it fails on {given}{where}: {type(error).__name__}: {error}"
        ) from error
