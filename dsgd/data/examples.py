"""Examples as they are stored: numpy arrays, which Ray shares between actors without a copy."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map

from dsgd.data.items import Tree
from dsgd.data.reader import Lazy


@dataclass(frozen=True)
class Examples:
    inputs: Tree
    targets: Tree
    """A lazy Dataset has `Lazy` inputs. So are its targets, unless they are labels."""

    def __len__(self) -> int:
        return len(tree_leaves(self.inputs)[0])

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.inputs, Lazy)

    @property
    def first_input(self) -> Tree:
        """A batch of one, for its shapes and types."""
        return self.inputs.first if self.is_lazy else tree_map(lambda own: own[:1], self.inputs)

    @property
    def is_ragged(self) -> bool:
        return self.is_lazy and self.inputs.reader.is_ragged

    @property
    def input_shapes(self) -> list[list[int]]:
        return [list(array.shape[1:]) for array in tree_leaves(self.first_input)]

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
    class_names: list[Any] | None = None
    """The name of each class index, where the source has names."""
    solutions: NDArray[Any] | None = None
    """Of a generated problem, one for each repeat."""
    channel_axis: int | None = 1
    """Of a batch of images. Only a Dataset's may have it last, or have none."""

    @property
    def parts(self) -> list[Examples]:
        return [part for part in (self.train, self.held_out) if part is not None]


def shared_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A tensor over the array's own memory, which may be the object store's: only read it."""
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def looks_like_images(inputs: Tree) -> bool:
    """Three dimensions may also be a sequence of vectors, so they must be bytes or square."""
    if not isinstance(inputs, np.ndarray):
        return False
    if inputs.ndim == 3:
        return inputs.dtype == np.uint8 or inputs.shape[1] == inputs.shape[2]
    return inputs.ndim == 4


def channel_axis_of(images: NDArray[Any]) -> int | None:
    if images.ndim == 3:
        return None
    return 3 if images.shape[-1] <= 4 and images.shape[-1] < images.shape[1] else 1


def channels_first(images: NDArray[Any]) -> NDArray[Any]:
    """Images stored with no channel axis, or with it last, as [examples, channels, h, w]."""
    if (axis := channel_axis_of(images)) is None:
        return images[:, None]
    return images if axis == 1 else np.ascontiguousarray(np.moveaxis(images, axis, 1))
