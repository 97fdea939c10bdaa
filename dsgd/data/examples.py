"""Examples as they are stored: numpy arrays, which Ray shares between actors without a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map

Tree = Any
"""An array, or a dict or tuple of them, with one row for each example."""


@dataclass(frozen=True)
class Examples:
    inputs: Tree
    targets: Tree

    def __len__(self) -> int:
        return len(tree_leaves(self.inputs)[0])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in tree_leaves((self.inputs, self.targets)))

    def subset(self, indices: NDArray[np.int64]) -> "Examples":
        return Examples(*tree_map(lambda array: array[indices], (self.inputs, self.targets)))


@dataclass(frozen=True)
class Corpus:
    """What a reader returns."""

    train: Examples
    held_out: Examples | None
    images: bool = False
    """The inputs are [examples, channels, height, width]."""
    class_names: list[Any] | None = None
    """The name of each class index, where the source has names."""
    solutions: NDArray[Any] | None = None
    """Of a generated problem, one for each repeat."""


def channels_first(images: NDArray[Any]) -> NDArray[Any]:
    """Images stored with no channel axis, or with it last, as [examples, channels, h, w]."""
    if images.ndim == 3:
        return images[:, None]
    if images.shape[-1] <= 4 and images.shape[-1] < images.shape[1]:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    return images
