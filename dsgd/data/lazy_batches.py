"""Batches that are read from a Dataset as they are needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsgd.data.batch_labels import batch_targets
from dsgd.data.batches import TRANSFORMS, Batches, InputFormat, place_seeds
from dsgd.data.examples import Examples
from dsgd.data.items import Tree
from dsgd.data.reader import Lazy, Seeds, check_finite
from dsgd.data.sampling import Indices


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
        return self._read(indices.ravel(), place_seeds(indices, seeds, TRANSFORMS), True)

    def _read(self, indices: Indices, seeds: Seeds, training: bool = False) -> tuple[Tree, Tree]:
        examples = self._examples.subset(indices)
        reader, numbers = examples.inputs.reader, examples.inputs.indices
        items = reader.items(numbers, seeds)
        listed = None if reader.labels is None else reader.labels[numbers]
        own_rows = np.ones(len(indices), bool)
        if self.substitute is not None:
            assert isinstance(self.substitute[1], _Taken)
            other = self.substitute[1].examples
            source: Lazy = other.inputs
            own_rows = indices != self.substitute[0]
            for row in np.flatnonzero(~own_rows):
                (items[row],) = source.reader.items(source.indices, seeds[[row]])
                if listed is not None and source.reader.labels is not None:
                    listed = listed.astype(np.result_type(listed, source.reader.labels))
                    listed[row] = source.reader.labels[source.indices[0]]
                    examples.targets[row] = other.targets[0]
        inputs, targets = reader.batch(items, numbers, seeds, training)
        if reader.collate is None:  # a collate function may mask with infinities
            check_finite((inputs, targets), reader, numbers)
        if listed is not None:
            targets = batch_targets(targets, listed, examples, training, own_rows)
        return self._formatted(inputs, targets)


def batches_of(examples: Examples, form: InputFormat, *place: Any) -> Batches:
    """`place` is the type and the device."""
    return (LazyBatches if examples.is_lazy else Batches)(examples, form, *place)
