"""From a Dataset's items to a batch: the forms an item may have, and the built-in collates."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence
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
    if isinstance(value, tuple | list):
        found += f" of {len(value)}. Leave out extras such as an index, and group several inputs "
        found += "as ((x1, x2), y)"
    raise InputError(
        f"{key}: expected (input, target) pairs, or dicts of inputs and one of the keys "
        f"{', '.join(TARGET_KEYS)}, and got {found}. Return those, from the Dataset or from a "
        "function that data.collate names."
    )


def as_batch(collated: Any) -> tuple[Tree, Tree]:
    """What a collate function returned, as new tensors."""

    def copied(leaf: Any) -> Tensor:
        if isinstance(leaf, PackedSequence):
            raise InputError(
                "data.collate: it returns a PackedSequence. Return ((padded, lengths), targets), "
                "and call pack_padded_sequence in the model."
            )
        return as_tensor(leaf, "data.collate").clone()

    pair = as_pair(collated, "data.collate")
    inputs, targets = (
        part if role and is_text(part) else tree_map(copied, part, is_leaf=_is_packed)
        for role, part in enumerate(pair)
    )
    return inputs, targets


def is_text(targets: Tree) -> bool:
    """Names of classes stay in an array until they are numbered, since no tensor holds them."""
    return isinstance(targets, np.ndarray) and targets.dtype.kind == "U"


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


def as_array(tensor: Tensor | np.ndarray) -> np.ndarray:
    if isinstance(tensor, np.ndarray):
        return tensor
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


def _is_packed(value: Any) -> bool:
    return isinstance(value, PackedSequence)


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
    inputs, targets = zip(*map(as_pair, items), strict=True)

    def joined(join: Callable[..., Tensor], part: Sequence[Any]) -> Tree:
        return tree_map(join, *part) if isinstance(part[0], dict | list | tuple) else join(*part)

    are_names = all(isinstance(target, str) for target in targets)
    return joined(joins[0], inputs), np.array(targets) if are_names else joined(joins[1], targets)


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
