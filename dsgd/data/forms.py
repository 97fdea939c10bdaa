"""Whether held-out examples have the form of the training examples."""

from typing import Any

import numpy as np
from torch.utils._pytree import tree_leaves

from dsgd.data.examples import Corpus, Examples
from dsgd.data.reader import Lazy
from dsgd.errors import InputError


def check_alike(corpus: Corpus) -> None:
    """Images may differ in size, and a collate function's batches in shape: the model is tried."""
    if corpus.held_out is None:
        return
    parts = corpus.train, corpus.held_out
    ours, theirs = (part.input_shapes for part in parts)
    is_collated = corpus.train.is_lazy and corpus.train.inputs.reader.collate
    if not is_collated and _fixed_axes(ours, corpus) != _fixed_axes(theirs, corpus):
        raise InputError(
            f"data: a training input has shape {_listing(ours)} and a held-out one "
            f"{_listing(theirs)}. Convert both in the same way."
        )
    for role in ("inputs", "targets"):
        types = [_types(part, role) for part in parts]
        floats = [sorted(own.kind == "f" for own in part) for part in types]
        # Whole numbers can stand for amounts, and fractions cannot stand for classes.
        if floats[0] != floats[1] and (role == "inputs" or floats[0] != [True]):
            raise InputError(
                f"data: the training {role} are {_listing(types[0])} and the held-out ones "
                f"{_listing(types[1])}. Convert both in the same way."
            )


def _fixed_axes(shapes: list[list[int]], corpus: Corpus) -> Any:
    if not corpus.images or len(shapes) > 1:
        return sorted(shapes)
    axis = corpus.channel_axis
    return len(shapes[0]), axis and shapes[0][axis - 1 : axis]


def _types(examples: Examples, role: str) -> list[np.dtype]:
    tree = getattr(examples, role)
    return [leaf.dtype for leaf in tree_leaves(tree.first if isinstance(tree, Lazy) else tree)]


def _listing(values: list[Any]) -> str:
    return ", ".join(map(str, values))
