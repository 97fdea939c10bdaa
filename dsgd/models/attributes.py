"""A module's plain Python attributes, such as a counter that its `forward` keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

Attributes = dict[nn.Module, dict[str, Any]]


def attributes_of(module: nn.Module) -> Attributes:
    return {layer: dict(vars(layer)) for layer in module.modules()}


def restore_attributes(saved: Attributes) -> None:
    for layer, before in saved.items():
        vars(layer).clear()
        vars(layer).update(before)


@contextmanager
def preserved_attributes(module: nn.Module) -> Iterator[Attributes]:
    saved = attributes_of(module)
    try:
        yield saved
    finally:
        restore_attributes(saved)
