"""What the parts of the fast path pass to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves


class Unsupported(Exception):
    """The module does something that has no stacked form, so it runs on the plain path."""


@dataclass(frozen=True)
class Stack:
    """What the workers of one stack bring to a pass."""

    tensors: dict[nn.Module, dict[str, Tensor]]
    """Each layer's parameters and buffers, as [workers, ...]."""
    sinks: dict[nn.Module, Tensor]
    """Where a layer may write the gradient of its weight, which nothing else uses."""
    generators: list[torch.Generator]


Operation = Callable[..., Any]
"""Takes a `Stack`, then the traced call's own arguments."""


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
