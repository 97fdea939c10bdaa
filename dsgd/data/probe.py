"""What a few items tell about a whole Dataset."""

from dataclasses import dataclass, replace

import numpy as np
from torch.utils._pytree import tree_leaves, tree_map

from dsgd.data.items import Tree, as_array
from dsgd.data.reader import Reader
from dsgd.data.sampling import Indices
from dsgd.data.targets import is_one_hot
from dsgd.errors import InputError
from dsgd.randomness import Purpose, hashed

PROBED_ITEMS = 32


@dataclass(frozen=True)
class Probe:
    reader: Reader
    """With what was found."""
    indices: Indices
    batch: tuple[Tree, Tree]
    has_labels: bool
    """An item's target is a label, whatever its draws and the rest of its batch are."""

    @classmethod
    def of(cls, reader: Reader) -> "Probe":
        indices = np.arange(len(reader))
        if len(reader) > PROBED_ITEMS:
            spread = hashed(0, Purpose.DATASET, indices[:PROBED_ITEMS]) % len(reader)
            indices = np.union1d([0, len(reader) - 1], spread.astype(np.int64))
        reader = replace(reader, is_random=reader.undrawn(indices) is None)
        readers = reader, reader, replace(reader, seed=reader.seed + 1)
        batch, again, redrawn = (tree_map(as_array, own.read(indices)) for own in readers)
        alone = _alone(reader, indices) if reader.collate else [batch]
        reader = replace(
            reader,
            is_random=reader.is_random or not _same(batch, redrawn),
            is_seedable=_same(batch, again),
            is_ragged=len({_shapes(own[0]) for own in (batch, redrawn, *alone)}) > 1,
            item_bytes=max(1, sum(leaf.nbytes for leaf in tree_leaves(batch)) // len(indices)),
        )
        targets = batch[1]
        has_labels = (
            _are_labels(targets)
            and _same(targets, redrawn[1])
            and {_shapes(own[1]) for own in alone} == {_shapes(targets)}
            and np.array_equal(targets, np.concatenate([own[1] for own in alone]))
        )
        return cls(reader, indices, batch, has_labels)


def _alone(reader: Reader, indices: Indices) -> list[tuple[Tree, Tree]]:
    try:
        return [tree_map(as_array, reader.read(one)) for one in indices[:, None]]
    except InputError:  # a collate function may need several items
        return []


def _are_labels(targets: Tree) -> bool:
    if not isinstance(targets, np.ndarray):
        return False
    is_whole = targets.dtype.kind != "f" or (targets == targets.round()).all()
    return bool(targets[0].size == 1 and is_whole) or is_one_hot(targets)


def _shapes(tree: Tree) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape[1:] for leaf in tree_leaves(tree))


def _same(ours: Tree, theirs: Tree) -> bool:
    return [*map(np.ndarray.tobytes, tree_leaves(ours))] == [
        *map(np.ndarray.tobytes, tree_leaves(theirs))
    ]
