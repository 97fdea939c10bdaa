"""From the labels that a lazy batch comes with to the targets that it is trained on.

The table of labels, read before training, may have been numbered anew or mislabelled on purpose.
A batch differs from it if the table is stale, or a transform or a collate function changes labels.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dsgd.data.classes import class_labels
from dsgd.data.examples import Corpus, Examples
from dsgd.data.items import Tree, as_array
from dsgd.data.labels import read_labels
from dsgd.data.probe import are_permuted, changes_labels_in_evaluation
from dsgd.data.reader import Lazy, Reader
from dsgd.data.sampling import Indices
from dsgd.data.targets import Task
from dsgd.errors import InputError

REDRAWS = 8
"""A listed label is stale if its item has it under none of this many seeds."""


def with_codes(corpus: Corpus, task: Task) -> Corpus:
    """With the target of each stored label noted, before noise hides it."""
    if not corpus.train.is_lazy or class_labels(corpus.train, task) is None:
        return corpus
    parts = corpus.parts
    codes: dict[tuple[Any, ...], int] = {}
    for part in parts:
        targets, rows = np.unique(part.targets, return_index=True)
        stored = part.inputs.reader.labels[part.inputs.indices[rows]]
        codes.update(zip(_keys(stored), targets.tolist(), strict=True))
    train, *held_out = (replace(part, inputs=replace(part.inputs, codes=codes)) for part in parts)
    return replace(corpus, train=train, held_out=held_out[0] if held_out else None)


def batch_targets(
    given: Tree, listed: np.ndarray, examples: Examples, training: bool, own_rows: np.ndarray
) -> Tree:
    """`listed` is the table's stored labels. `own_rows` is false at a twin's replacement."""
    source: Lazy = examples.inputs
    reader, table = source.reader, examples.targets
    drawn = as_array(given) if isinstance(given, torch.Tensor | np.ndarray) else np.empty(0)
    if np.array_equal(drawn, listed):
        return torch.from_numpy(table)
    if source.codes is None:  # amounts, which nothing has changed but for their type
        fits = drawn.size == table.size
        return torch.from_numpy(drawn.astype(table.dtype).reshape(table.shape)) if fits else given

    is_mixed = drawn.shape != listed.shape or (drawn.dtype.kind == "f" and (drawn % 1).any())
    if not reader.has_own_collate:
        changed = np.array([a != b for a, b in zip(_keys(drawn), _keys(listed), strict=True)])
        _check_list(reader, source.indices[changed & own_rows])
        table[changed] = _coded(drawn[changed], source)
        return torch.from_numpy(table)

    if is_mixed and not training:
        raise changes_labels_in_evaluation(reader)
    if not is_mixed and not are_permuted(drawn, listed):
        _check_list(reader, source.indices[own_rows])
        if not training and not reader.items_draw and reader.is_seedable:
            raise changes_labels_in_evaluation(reader)
    if not np.array_equal(_coded(listed, source), table):
        raise noise_cannot_follow()
    if not is_mixed:
        return torch.from_numpy(_coded(drawn, source))
    codes = source.codes.items()
    if any(code != (key[0] if len(key) == 1 else np.argmax(key)) for key, code in codes):
        raise InputError(
            "data.collate: it mixes labels, which then cannot be numbered anew. Give the Dataset "
            "labels from 0 without gaps, and choose its classes there, not with data.classes."
        )
    return given


def noise_cannot_follow() -> InputError:
    return InputError(
        "data.label_noise: data.collate sorts or mixes its batch, so a changed label cannot follow "
        "its example. Keep the order in data.collate, or change the labels in the Dataset."
    )


def _keys(labels: np.ndarray) -> list[tuple[Any, ...]]:
    return [tuple(label.ravel().tolist()) for label in labels[:, None]]


def _coded(labels: np.ndarray, source: Lazy) -> np.ndarray:
    keys, codes = _keys(labels), source.codes or {}
    if unknown := [key for key in keys if key not in codes]:
        raise InputError(
            f"data: a transform gave an item of the {source.reader.split} set the label "
            f"{list(unknown[0])}, which is not a class of this run. Keep to the items' own classes."
        )
    return np.array([codes[key] for key in keys], np.int64)


def _check_list(reader: Reader, indices: Indices) -> None:
    if not reader.is_listed or reader.labels is None:
        return
    readers = [replace(reader, seed=reader.seed + shift) for shift in range(REDRAWS)]
    for one in indices[:, None]:
        listed = reader.labels[one]
        if not any(np.array_equal(read_labels(own, one)[0], listed) for own in readers):
            raise InputError(
                f"data: the label is not the one that the Dataset's `targets` or `labels` lists, "
                f"{listed[0]}, for {reader.name(one)}. Correct or rename that list."
            )
