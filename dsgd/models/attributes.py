"""The plain Python attributes of users' objects, such as a counter that `forward` keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

Attributes = list[tuple[dict[str, Any], dict[str, Any]]]
"""Each object's own dictionary, with a shallow copy of it."""


def attributes_of(*owners: object) -> Attributes:
    """Of a module, also those of all its layers."""
    parts = (p for o in owners for p in (o.modules() if isinstance(o, nn.Module) else [o]))
    return [(own, dict(own)) for own in (getattr(part, "__dict__", {}) for part in parts)]


def restore_attributes(saved: Attributes) -> None:
    for own, before in saved:
        own.clear()
        own.update(before)


@contextmanager
def preserved_attributes(*owners: object) -> Iterator[Attributes]:
    saved = attributes_of(*owners)
    try:
        yield saved
    finally:
        restore_attributes(saved)
