"""Whether the task is classification or regression, and how labels become class indices."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsgd.data.examples import Corpus, Examples
from dsgd.data.items import IGNORED_TOKEN
from dsgd.data.reader import Lazy
from dsgd.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    outputs: int | None
    """Classes, or values to regress on. None if the targets are a dict or a tuple."""
    labels: list[Any] | None = None
    """For classification, the stored label or the name of each class index."""
    is_indexed: bool = True
    """The targets are indices into `labels`. If not, they are the labels themselves."""


def encode_targets(corpus: Corpus, wanted: str) -> tuple[Corpus, Task]:
    """`wanted` is what the loss needs: `classes`, `values`, `binary`, `auto` or `stored`."""
    if wanted == "binary":  # several bits are labels that hold at once, and not classes
        first = corpus.train.targets
        first = first.first if isinstance(first, Lazy) else first
        wanted = "values" if isinstance(first, np.ndarray) and first[0].size > 1 else "stored"
    if isinstance(corpus.train.targets, Lazy):
        return corpus, _unread_task([part.targets for part in corpus.parts], wanted)
    if not isinstance(corpus.train.targets, np.ndarray):
        return corpus, Task(None)
    parts = [part.targets for part in corpus.parts]
    parts = [part[:, 0] if _is_label_column(part) else part for part in parts]
    if len({(part.shape[1:], part.dtype.kind in "US") for part in parts}) > 1:
        forms = " and ".join(f"{part.dtype} {list(part.shape)}" for part in parts)
        raise InputError(f"data: the training and held-out targets differ in form: {forms}.")
    targets = np.concatenate(parts)
    if targets.dtype.kind not in "biufUS":
        raise InputError(f"data: targets must be real numbers or text, and are {targets.dtype}.")

    if wanted in ("auto", "classes") and is_one_hot(targets):
        log.info("The targets are one-hot, so they are read as %d classes.", targets.shape[1])
        corpus = replace(corpus, class_names=[*range(targets.shape[1])])
        targets = targets.argmax(1)
    if wanted == "classes" and targets.dtype.kind == "f" and targets[0].size == 1:
        if (targets != targets.round()).any():
            raise InputError("loss: cross_entropy needs whole-number labels. Use loss=mse.")
        targets = targets.reshape(-1).astype(np.int64)
    if targets.dtype.kind == "f" or (wanted == "values" and targets.dtype.kind in "biu"):
        task = Task(int(targets[0].size))
        if targets.dtype.kind == "f":
            return corpus, task
        targets = targets.astype(np.float64)
    elif corpus.class_names is not None:
        task = Task(len(corpus.class_names), corpus.class_names)
    else:
        indices, labels = _class_indices(targets)
        # A user's own loss gives numbers their meaning (±1 for a hinge), so it sees them unchanged.
        kept = wanted == "stored" and targets.dtype.kind in "iu" and (indices != targets).any()
        targets, task = targets if kept else indices, Task(len(labels), labels, not kept)
        if wanted == "auto" and _look_like_amounts(labels, targets.size):
            raise InputError(
                f"loss: the targets are whole numbers, with {len(labels)} values among "
                f"{targets.size}. Set loss=mse if they are amounts, or else loss=cross_entropy."
            )

    count = len(corpus.train)
    held_out = corpus.held_out and Examples(corpus.held_out.inputs, targets[count:])
    train = Examples(corpus.train.inputs, targets[:count])
    return replace(corpus, train=train, held_out=held_out), task


def _unread_task(parts: list[Lazy], wanted: str) -> Task:
    """Of targets that come with each batch, and are used as they come."""
    if not isinstance(first := parts[0].first, np.ndarray):
        return Task(None)
    if first.dtype.kind not in "biu" or wanted == "values":
        return Task(first.size)
    classes = getattr(parts[0].reader.dataset, "num_classes", None)
    if not isinstance(classes, int):
        log.info("Reading every item to count the classes. Give the Dataset a `num_classes`.")
        classes = 1 + max(int(chunk.max(initial=0)) for part in parts for chunk in part.arrays())
    return Task(classes, list(range(classes)))


def _is_label_column(targets: np.ndarray) -> bool:
    return targets.shape[1:2] == (1,) and targets.dtype.kind != "f"


def is_one_hot(targets: np.ndarray) -> bool:
    if targets.ndim != 2 or targets.shape[1] < 2 or targets.dtype.kind in "US":
        return False
    return bool(((targets == 0) | (targets == 1)).all() and (targets.sum(1) == 1).all())


def _look_like_amounts(labels: list[Any], examples: int) -> bool:
    """Prices and counts are stored as integers too, but are many, rare and unevenly spaced."""
    if len(labels) <= 20 or not isinstance(labels[0], int):
        return False
    return examples < 10 * len(labels) and labels[-1] - labels[0] >= len(labels)


def _class_indices(targets: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Labels that already look like indices stay. Others, such as 1..10 or ±1, are numbered."""
    targets = targets.astype(str if targets.dtype.kind in "US" else np.int64)
    labels = np.unique(targets)
    if targets.dtype.kind == "i":
        indices = labels[0] == 0 and labels[-1] < 2 * len(labels)
        tokens = targets.ndim > 1 and labels[labels != IGNORED_TOKEN].min(initial=0) == 0
        if indices or tokens:
            return targets, list(range(labels[-1] + 1))
    return np.searchsorted(labels, targets), labels.tolist()
