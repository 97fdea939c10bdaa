"""From a Dataset's items to a batch: the forms an item may have, and the built-in collates."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map

from dsgd.errors import InputError

Tree = Any
"""An array, or a dict or tuple of them, with one row for each example."""

IGNORED_TOKEN = -100
"""torch's mark for a position in a sequence that has no label."""
TARGET_KEYS = ("labels", "label", "targets", "target", "y")


def stack(items: Sequence[Any]) -> tuple[Tree, Tree]:
    """What a batch is unless `data.collate` says otherwise."""
    return _collated(items, _stacked, _stacked)


def pad(items: Sequence[Any]) -> tuple[Tree, Tree]:
    """Each tensor is padded at its end: with 0, and integer targets with −100."""
    return _collated(items, _padded_inputs, _padded_targets)


def as_pair(value: Any, key: str = "data") -> tuple[Tree, Tree]:
    """The input and the target of an item or a batch. A dict's only input is taken out of it."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return _plain(value[0]), _plain(value[1])
    if isinstance(value, Mapping) and len(value) > 1:
        for name in TARGET_KEYS:
            if name in value:
                inputs = _plain(value)
                target = inputs.pop(name)
                return inputs if len(inputs) > 1 else inputs.popitem()[1], target
    found = f"a dict of {[*value]}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
    raise InputError(
        f"{key}: expected (input, target) pairs, or dicts of inputs and one of the keys "
        f"{', '.join(TARGET_KEYS)}, and got {found}. Return those, from the Dataset or from a "
        "function that data.collate names."
    )


def as_tensor(leaf: Any, key: str = "data") -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.detach().cpu() if leaf.requires_grad or not leaf.is_cpu else leaf
    if isinstance(leaf, Image.Image):
        return torch.from_numpy(pixels_of(leaf.convert("RGB") if leaf.mode == "P" else leaf))
    if (array := np.asarray(leaf)).dtype.kind not in "biufc":
        raise InputError(
            f"{key}: examples must hold only tensors, arrays, images and numbers, and one holds "
            f"a {type(leaf).__name__}. Convert it or leave it out, in the Dataset or in "
            "data.collate."
        )
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def pixels_of(image: Image.Image) -> np.ndarray:
    """[channels, height, width], in the image's own type."""
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


def as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def padded_alike(tensors: Sequence[Tensor], fill: float, skip: int = 0) -> list[Tensor]:
    """Padded to one shape, but for their first `skip` axes."""
    if len(shapes := {tensor.shape[skip:] for tensor in tensors}) == 1:
        return list(tensors)
    shape = np.max(list(shapes), axis=0)
    gaps = ((shape - tensor.shape[skip:])[::-1].tolist() for tensor in tensors)
    return [
        functional.pad(tensor, [side for gap in own for side in (0, gap)], value=fill)
        for tensor, own in zip(tensors, gaps, strict=True)
    ]


def target_fill(target: Tensor) -> int:
    return 0 if target.is_floating_point() else IGNORED_TOKEN


def _plain(tree: Any) -> Any:
    """Any mapping as a dict, and a list of numbers as one array rather than many leaves."""
    if isinstance(tree, Tensor):  # the usual case, and the check for a mapping is slow
        return tree
    if isinstance(tree, Mapping):
        return {name: _plain(value) for name, value in tree.items()}
    if isinstance(tree, list):
        first = tree
        while isinstance(first, list) and first:
            first = first[0]
        return np.array(tree) if isinstance(first, Number) else [*map(_plain, tree)]
    return tree


def _collated(items: Sequence[Any], *joins: Callable[..., Tensor]) -> tuple[Tree, Tree]:
    parts = zip(*map(as_pair, items), strict=True)
    inputs, targets = (
        tree_map(join, *part) if isinstance(part[0], dict | list | tuple) else join(*part)
        for join, part in zip(joins, parts, strict=True)
    )
    return inputs, targets


def _stacked(*leaves: Any) -> Tensor:
    if all(type(leaf) in (int, float, bool) for leaf in leaves):
        return as_tensor(leaves)
    tensors = [*map(as_tensor, leaves)]
    if len(shapes := sorted({tensor.shape for tensor in tensors})) > 1:
        raise InputError(
            f"data: the Dataset's items do not stack: they have shapes {[*shapes[0]]} and "
            f"{[*shapes[-1]]}. Set data.collate=pad, or name a collate function of your own."
        )
    return torch.stack(tensors)


def _padded_inputs(*leaves: Any) -> Tensor:
    return torch.stack(padded_alike([*map(as_tensor, leaves)], 0))


def _padded_targets(*leaves: Any) -> Tensor:
    # Narrow integers have no −100.
    tensors = [own if own.is_floating_point() else own.long() for own in map(as_tensor, leaves)]
    return torch.stack(padded_alike(tensors, target_fill(tensors[0])))
