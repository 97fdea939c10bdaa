"""Batches that are read from a Dataset as they are needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dsgd.data.batches import TRANSFORMS, Batches, InputFormat, place_seeds
from dsgd.data.examples import Examples
from dsgd.data.items import Tree, as_array
from dsgd.data.reader import Lazy, Seeds, check_finite
from dsgd.data.sampling import Indices
from dsgd.errors import InputError


class _Taken(tuple[Tree, Tree]):
    """A batch that knows its examples. As a substitute it is read anew, to be transformed and
    padded like the rest of each batch that it joins.
    """

    examples: Examples


class LazyBatches(Batches):
    def take(self, indices: Indices) -> tuple[Tree, Tree]:
        inputs: Lazy = self._examples.inputs
        taken = _Taken(self._read(indices, inputs.reader.own_seeds(inputs.indices[indices])))
        taken.examples = self._examples.subset(indices)
        return taken

    def _drawn(self, indices: Indices, seeds: Sequence[int]) -> tuple[Tree, Tree]:
        return self._read(indices.ravel(), place_seeds(indices, seeds, TRANSFORMS))

    def _read(self, indices: Indices, seeds: Seeds) -> tuple[Tree, Tree]:
        examples = self._examples.subset(indices)
        reader, numbers = examples.inputs.reader, examples.inputs.indices
        items = reader.items(numbers, seeds)
        listed = None if reader.labels is None else reader.labels[numbers]
        if self.substitute is not None:
            assert isinstance(self.substitute[1], _Taken)
            other = self.substitute[1].examples
            source: Lazy = other.inputs
            for row in np.flatnonzero(indices == self.substitute[0]):
                (items[row],) = source.reader.items(source.indices, seeds[[row]])
                if listed is not None and source.reader.labels is not None:
                    listed[row] = source.reader.labels[source.indices[0]]
                    examples.targets[row] = other.targets[0]
        inputs, targets = reader.batch(items, seeds)
        if reader.collate is None:  # a collate function may mask with infinities
            check_finite((inputs, targets), numbers)
        if listed is not None:
            targets = _encoded(targets, listed, examples)
        return self._formatted(inputs, targets)


def batches_of(examples: Examples, form: InputFormat, *place: Any) -> Batches:
    """`place` is the type and the device."""
    return (LazyBatches if examples.is_lazy else Batches)(examples, form, *place)


def _encoded(targets: torch.Tensor, listed: np.ndarray, examples: Examples) -> torch.Tensor:
    """The table's labels, which may have been numbered anew or mislabelled on purpose."""
    if np.array_equal(as_array(targets), listed):
        return torch.from_numpy(examples.targets)
    if examples.inputs.reader.is_random and np.array_equal(examples.targets, listed):
        return targets  # a transform that seldom changes labels
    raise InputError(
        "data: an item's label is not the one that was read before training, or that the "
        "Dataset's `targets` or `labels` lists. Correct or rename that list, and keep labels fixed."
    )
