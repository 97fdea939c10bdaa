"""Trying the model and the loss on one batch, so that what would go wrong does so at once."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dsgd import losses, randomness
from dsgd.data.examples import Tree
from dsgd.data.targets import Task
from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.models.attributes import preserved_attributes
from dsgd.objective import Scoring
from dsgd.problem import CPU, Problem

log = logging.getLogger(__name__)


@torch.enable_grad()
def tried(problem: Problem) -> Problem:
    """The problem with its accuracy defined, if the model has one. The model is left as it was."""
    network, size = problem.network, problem.experiment.batch_size
    inputs, _ = problem.trial_batch()
    batch = f"a batch of shape {[*inputs.shape]}" if isinstance(inputs, Tensor) else "a batch"
    if any(map(nn.parameter.is_lazy, network.module.parameters())):
        with blamed_on("model", batch):
            network.module.eval()
            network(inputs)
    network.check()

    with network.stand_ins(noise=1e-3):
        frozen = {name: p.detach().clone() for name, p in network.frozen.items()}
        network.start_training()
        _pass(problem, problem.trial_batch(), size, batch)
        train = problem.splits["train"]
        if train.is_lazy and train.inputs.reader.names_training:
            drawn = problem.batches("train").draw(np.arange(size)[None] % len(train), [0])
            _pass(problem, drawn, size, "a batch collated for training")
        for name, parameter in network.frozen.items():
            if not torch.allclose(parameter, frozen[name], rtol=0, atol=0, equal_nan=True):
                raise InputError(
                    f"model: its forward pass changes {name}, a frozen parameter, which all "
                    "workers share. Register it as a buffer."
                )
        network.module.eval()
        other = size + 1 if size < 16 else 5
        examples = problem.trial_batch(other)
        outputs, targets = _pass(problem, examples, other, f"a batch of {other} in eval mode")
        for name, part in problem.splits.items():
            if not train.is_ragged and (shapes := part.input_shapes) != train.input_shapes:
                examples = problem.batches(name).take(np.arange(2) % len(part))
                given = (
                    f"{name} inputs of shape {shapes[0]}, unlike train's {train.input_shapes[0]}"
                )
                _pass(problem, examples, 2, given)
    task, scoring = _scoring(problem.task, outputs, targets)
    return replace(problem, task=task, objective=replace(problem.objective, scoring=scoring))


def trial_losses(problem: Problem) -> Tensor:
    """Those of one seeded batch in training mode, on copies of the module's tensors."""
    inputs, targets = problem.trial_batch()
    with randomness.seeded(0, randomness.Purpose.FORWARD), problem.network.stand_ins():
        problem.network.start_training()
        return problem.objective.example_losses(problem.network(inputs), targets)


@torch.no_grad()
def fingerprint(problem: Problem) -> np.ndarray:
    """The trial losses, which differ where the user's code does."""
    return trial_losses(problem).double().numpy()


def check_replayable(problem: Problem) -> None:
    """Runs that take turns in one module would share any state that cannot be put away."""
    if any(part.is_lazy and not part.inputs.reader.is_seedable for part in problem.splits.values()):
        raise InputError(
            "data: the Dataset draws from a generator of its own, or counts its reads, so twins or "
            "a pilot run would not see the base run's examples. Draw from the global generator of "
            "torch, numpy or random."
        )

    def trace() -> tuple[bytes, list[int]]:
        with preserved_attributes(*problem.user_objects) as saved, randomness.repeatable_kernels():
            values = (value for _, before in saved for value in before.values())
            tensors = [
                value for value in values if isinstance(value, Tensor) and not value.is_inference()
            ]
            return fingerprint(problem).tobytes(), [tensor._version for tensor in tensors]

    if trace() != trace():
        raise InputError(
            "model: it or the loss keeps state in a plain tensor, a list, a global or a generator "
            "of its own, which twins or a pilot run would share with the base run. Keep state in "
            "buffers, and draw from torch's global generator."
        )


def same_losses(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Equal but for another processor's rounding."""
    return np.allclose(theirs, ours, rtol=1e-3, atol=1e-3 * np.abs(ours).mean(), equal_nan=True)


def _pass(
    problem: Problem, examples: tuple[Tree, Tree], size: int, batch: str
) -> tuple[Tree, Tree]:
    inputs, targets = examples
    objective, classes = problem.objective, problem.task.outputs
    with blamed_on("model", batch), problem.autocast(CPU):
        outputs = problem.network(inputs)
    if objective.is_built_in and not isinstance(outputs, Tensor):
        raise InputError(
            f"model: it returns a {type(outputs).__name__}. Return one tensor, or set loss to a "
            "function of your own."
        )
    if objective.loss is losses.cross_entropy and classes and _scores_classes(outputs, targets):
        if (width := losses.class_count(outputs, targets)) < classes:
            raise InputError(f"model: it scores {width} classes, and the data has {classes}.")
        if _last_operation(outputs) == "Sigmoid" and outputs.numel() == targets.numel():
            raise InputError(
                "model: it ends in a sigmoid, and the loss expects a logit. Remove the sigmoid, "
                "or set loss=torch.nn.functional:binary_cross_entropy."
            )
        if _last_operation(outputs) == "Softmax" and not problem.network.module.training:
            log.warning("The model ends in a softmax, and cross_entropy applies a second one.")
    elif (
        objective.loss is losses.cross_entropy and classes == 2 and _is_multi_hot(outputs, targets)
    ):
        raise InputError(
            f"loss: each example has {targets.shape[1]} targets of 0 or 1. If those are labels "
            "that hold at once, set loss=torch.nn.functional:binary_cross_entropy_with_logits."
        )
    with blamed_on("loss", "the model's output"), problem.autocast(CPU):
        values = objective.loss(outputs, targets, reduction="none")
        shape = [*values.shape]
    column = all(isinstance(t, Tensor) and t.numel() == size > 1 for t in (outputs, targets))
    if shape[:1] != [size] or (column and shape == [size, size] and outputs.ndim != targets.ndim):
        raise InputError(
            f'loss: with reduction="none" it must give a value for each example, and gave shape '
            f"{shape} for {size} examples."
            + " An output of [batch, 1] broadcasts against targets of [batch]."
            * column
        )
    return outputs, targets


def _scoring(task: Task, outputs: Tree, targets: Tree) -> tuple[Task, Scoring | None]:
    if task.labels is None or not _scores_classes(outputs, targets):
        return task, None
    scoring = Scoring(threshold=0.5 if _last_operation(outputs) == "Sigmoid" else 0.0)
    if task.is_indexed:
        return task, scoring
    # A loss of the user's own sees the stored labels, so the output's width says what they mean.
    width = losses.class_count(outputs, targets)
    if width == len(task.labels):
        return task, replace(scoring, labels=tuple(task.labels))
    if task.labels[0] >= 0 and task.labels[-1] < width:
        return Task(width, list(range(width))), scoring
    return task, None


def _scores_classes(outputs: Tree, targets: Tree) -> bool:
    if not isinstance(outputs, Tensor) or not isinstance(targets, Tensor):
        return False
    try:
        fits = losses.predictions(outputs, targets).shape == targets.shape
    except IndexError:
        return False
    return fits and not targets.is_floating_point()


def _is_multi_hot(outputs: Tensor, targets: Tree) -> bool:
    is_table = isinstance(targets, Tensor) and outputs.ndim == targets.ndim == 2
    return is_table and not targets.is_floating_point()


def _last_operation(outputs: Tensor) -> str:
    node = outputs.grad_fn
    while node is not None and node.name().startswith(("View", "Squeeze", "Select", "Reshape")):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0] if node else ""
