"""Keeping only some of a corpus's classes or as many examples of each, and mislabelling."""

from dataclasses import replace

import numpy as np

from dsgd import randomness
from dsgd.data.examples import Corpus, Examples
from dsgd.data.targets import Task
from dsgd.errors import InputError


def keep_classes(corpus: Corpus, task: Task, wanted: tuple[str, ...]) -> tuple[Corpus, Task]:
    """The kept classes are numbered from 0, in their stored order."""
    _check_classes("data.classes", corpus.train, task)
    names = [str(label) for label in task.labels or []]
    if unknown := [name for name in wanted if name not in names]:
        some = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        raise InputError(f"data.classes: the data has no class {unknown[0]}. It has {some}.")
    kept = [index for index, name in enumerate(names) if name in wanted]
    labels = [(task.labels or [])[index] for index in kept]
    stored = kept if task.is_indexed else labels

    def filtered(examples: Examples) -> Examples:
        part = examples.subset(np.flatnonzero(np.isin(examples.targets, stored)))
        if not len(part):
            raise InputError("data.classes: the training or the held-out set has none of them.")
        return (
            Examples(part.inputs, np.searchsorted(kept, part.targets)) if task.is_indexed else part
        )

    held_out = corpus.held_out and filtered(corpus.held_out)
    corpus = replace(corpus, train=filtered(corpus.train), held_out=held_out)
    return corpus, Task(len(labels), labels, task.is_indexed)


def balanced(train: Examples, task: Task, each: int, seed: int) -> Examples:
    """That many random examples of each class."""
    _check_classes("data.per_class", train, task)
    order = randomness.permutation(seed, randomness.Purpose.TRAIN_SUBSET, len(train))
    labels = train.targets[order]
    groups = [order[labels == label] for label in np.unique(labels)]
    if (fewest := min(map(len, groups))) < each:
        raise InputError(f"data.per_class: {each} is more than the smallest class has, {fewest}.")
    return train.subset(np.sort(np.concatenate([group[:each] for group in groups])))


def mislabelled(train: Examples, task: Task, share: float, seed: int) -> Examples:
    """That share of the labels, each changed to any other class. A larger share adds to them."""
    _check_classes("data.label_noise", train, task)
    labels, classes = np.unique(train.targets, return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"data.label_noise: {share} needs a second class to change labels to.")
    purpose = randomness.Purpose.LABEL_NOISE
    chosen = randomness.permutation(seed, purpose, len(train))[: round(share * len(train))]
    shifts = 1 + randomness.hashed(seed, purpose, chosen, 0) % (len(labels) - 1)
    classes[chosen] = (classes[chosen] + shifts.astype(np.int64)) % len(labels)
    return replace(train, targets=labels[classes])


def class_labels(examples: Examples, task: Task) -> np.ndarray | None:
    """The targets, if they are one class for each example."""
    is_one_each = task.labels is not None and getattr(examples.targets, "ndim", 0) == 1
    return examples.targets if is_one_each else None


def _check_classes(key: str, examples: Examples, task: Task) -> None:
    if class_labels(examples, task) is None:
        raise InputError(f"{key}: the data must have one class for each example.")
