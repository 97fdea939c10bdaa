"""What a few items tell about a whole Dataset."""

from dataclasses import dataclass, replace

import numpy as np
from torch.utils._pytree import tree_leaves, tree_map

from dsgd import randomness
from dsgd.data.generators import generators_in, states
from dsgd.data.items import Tree, as_array
from dsgd.data.reader import Reader
from dsgd.data.sampling import Indices
from dsgd.data.targets import is_one_hot
from dsgd.errors import InputError
from dsgd.randomness import Purpose, hashed

PROBED_ITEMS = 32
CHANGED_SHARE = 1 / 4
"""An item has no label of its own if other draws change more of the labels than this."""

Batch = tuple[Tree, Tree]


@dataclass(frozen=True)
class Probe:
    reader: Reader
    """With what was found."""
    indices: Indices
    batch: Batch
    labels: np.ndarray | None
    """The items' targets, if they are labels whatever the rest of their batch is."""

    @classmethod
    def of(cls, reader: Reader) -> "Probe":
        indices = np.arange(len(reader))
        if len(reader) > PROBED_ITEMS:
            spread = hashed(0, Purpose.DATASET, indices[:PROBED_ITEMS]) % len(reader)
            indices = np.union1d([0, len(reader) - 1], spread.astype(np.int64))
        reader = replace(reader, items_draw=reader.undrawn(indices) is None)
        other = replace(reader, seed=reader.seed + 1)
        batch, is_seedable = _read_twice(reader, indices)
        if reader.names_training:
            is_seedable &= _read_twice(reader, indices, training=True)[1]
        redrawn = _read(other, indices)
        alone = _alone(reader, indices) if reader.collate else [batch]
        targets = _joined_targets(alone)
        is_separable = targets is not None and are_permuted(targets, batch[1])
        if reader.has_own_collate and alone and not is_separable:
            tried = (own[1] for own in (batch, redrawn, *alone))
            if any(map(_are_shares, tried)):
                raise changes_labels_in_evaluation(reader)
        draws = reader.items_draw or reader.names_training or not _same(batch, redrawn)
        reader = replace(
            reader,
            is_random=draws or not is_seedable,
            is_seedable=is_seedable,
            is_ragged=len({_shapes(own[0]) for own in (batch, redrawn, *alone)}) > 1,
            reorders=reader.has_own_collate and _reorders(reader, indices, batch),
            item_bytes=max(1, sum(leaf.nbytes for leaf in tree_leaves(batch)) // len(indices)),
        )
        others = _joined_targets(_alone(other, indices)) if reader.has_own_collate else redrawn[1]
        has_labels = is_separable and _are_labels(targets) and _seldom_differ(targets, others)
        return cls(reader, indices, batch, targets if has_labels else None)

    def repeats(self) -> bool:
        """Whether the items are still what they were. A Dataset may count its visits."""
        return _same(self.batch, _read(self.reader, self.indices))


def are_permuted(ours: np.ndarray, theirs: Tree) -> bool:
    """The same rows, in any order."""
    if not isinstance(theirs, np.ndarray) or ours.shape != theirs.shape:
        return False
    if np.array_equal(ours, theirs):
        return True
    both = np.stack([ours, theirs])  # in one type
    first, second = (sorted(row.tobytes() for row in own[:, None]) for own in both)
    return first == second


def changes_labels_in_evaluation(reader: Reader) -> InputError:
    return InputError(
        f"data.collate: it mixes or changes the labels of the {reader.split} set in evaluation. "
        "Define it as collate(items, training), and do that only if `training` is true."
    )


def _read(reader: Reader, indices: Indices, training: bool = False) -> Batch:
    return tree_map(as_array, reader.read(indices, training))


def _read_twice(reader: Reader, indices: Indices, training: bool = False) -> tuple[Batch, bool]:
    """The batch, and whether it repeats. A generator's state shows draws that seldom matter."""
    with randomness.seeded(0, Purpose.DATASET):  # no other thread may move a global generator
        batch = _read(reader, indices, training)
        # Only now: one that is seeded anew for each item ends both reads in the same state.
        generators = generators_in(reader.dataset, reader.collate)
        before, again = states(generators), _read(reader, indices, training)
        return batch, _same(batch, again) and before == states(generators)


def _alone(reader: Reader, indices: Indices) -> list[Batch]:
    try:
        return reader.alone(indices)
    except InputError:  # a collate function may need several items
        return []


def _reorders(reader: Reader, indices: Indices, batch: Batch) -> bool:
    """Reversed items must give reversed rows. Labels alone would not show that if most agree."""
    leaves = zip(tree_leaves(batch), tree_leaves(_read(reader, indices[::-1])), strict=False)
    return any(
        are_permuted(ours, theirs) and not _same(ours, theirs[::-1])
        for ours, theirs in leaves
        if ours.shape[:1] == indices.shape
    )


def _joined_targets(batches: list[Batch]) -> np.ndarray | None:
    parts = [own[1] for own in batches]
    are_arrays = all(isinstance(part, np.ndarray) and part.ndim for part in parts)
    return np.concatenate(parts) if are_arrays and len({*map(_shapes, parts)}) == 1 else None


def _are_labels(targets: Tree) -> bool:
    is_whole = targets.dtype.kind != "f" or (targets == targets.round()).all()
    return bool(targets[0].size == 1 and is_whole) or is_one_hot(targets)


def _are_shares(targets: Tree) -> bool:
    """Rows of class probabilities, as MixUp makes."""
    if not isinstance(targets, np.ndarray) or targets.dtype.kind != "f" or targets.ndim != 2:
        return False
    return targets.shape[1] > 1 and bool((targets >= 0).all()) and np.allclose(targets.sum(1), 1)


def _seldom_differ(ours: Tree, theirs: Tree) -> bool:
    if getattr(theirs, "shape", None) != ours.shape:
        return False
    return bool((ours != theirs).reshape(len(ours), -1).any(1).mean() <= CHANGED_SHARE)


def _shapes(tree: Tree) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape[1:] for leaf in tree_leaves(tree))


def _same(ours: Tree, theirs: Tree) -> bool:
    return [*map(np.ndarray.tobytes, tree_leaves(ours))] == [
        *map(np.ndarray.tobytes, tree_leaves(theirs))
    ]
