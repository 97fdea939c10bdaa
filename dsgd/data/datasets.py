"""Users' torch Datasets, read once into memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import default_collate

from dsgd import randomness
from dsgd.data.examples import Corpus, Examples
from dsgd.errors import InputError

CHUNK = 1024


def read_datasets(returned: Any) -> Corpus:
    """From a (train, val) pair of map-style Datasets of (input, target), or the first alone."""
    paired = isinstance(returned, tuple | list) and len(returned) == 2
    pair = returned if paired else (returned, None)
    train, held_out = _read(pair[0]), None if pair[1] is None else _read(pair[1])
    return Corpus(train, held_out, images=getattr(train.inputs, "ndim", 0) == 4)


def _read(dataset: Any) -> Examples:
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)
    if not (sized and isinstance(dataset[0], tuple | list) and len(dataset[0]) == 2):
        raise InputError(
            "data: the function must return (train, val): two non-empty Datasets with a length, "
            "whose items are (input, target) pairs."
        )
    chunks = []
    for start in range(0, len(dataset), CHUNK):
        before = randomness.globals_fingerprint()
        items = [dataset[index] for index in range(start, min(start + CHUNK, len(dataset)))]
        if randomness.globals_fingerprint() != before or _differ(items[0], dataset[start]):
            raise InputError(
                "data: the Dataset draws random numbers for its items. It is read once, so its "
                "random transforms would be frozen. Remove them, or move them into the model."
            )
        try:
            chunks.append(default_collate(items))
        except (TypeError, RuntimeError) as error:
            raise InputError(f"data: the Dataset's items do not stack: {error}.") from error
    if not all(isinstance(leaf, Tensor) for leaf in tree_leaves(chunks[0])):
        raise InputError("data: the Dataset's items must hold only tensors, arrays and numbers.")
    return Examples(*tree_map(_joined, *chunks))


def _joined(*parts: Tensor) -> np.ndarray:
    joined = torch.cat(parts).detach().cpu()
    return (joined.float() if joined.dtype == torch.bfloat16 else joined).numpy()


def _differ(item: Any, again: Any) -> bool:
    """Catches a Dataset that draws from a generator of its own."""
    return [*map(_values, tree_leaves(item))] != [*map(_values, tree_leaves(again))]


def _values(leaf: Any) -> bytes | None:
    array = _joined(leaf[None]) if isinstance(leaf, Tensor) else np.asarray(leaf)
    return None if array.dtype == object else array.tobytes()
