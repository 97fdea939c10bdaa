"""The plain Python attributes of users' objects, such as a counter that `forward` keeps."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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


def changed_attributes(now: Attributes, first: Attributes) -> dict[str, Any]:
    """The numbers, texts and tensors that were assigned since, each under `object number.name`."""
    return {
        f"{number}.{name}": value.detach().cpu() if isinstance(value, Tensor) else value
        for number, ((_, values), (_, before)) in enumerate(zip(now, first, strict=True))
        for name, value in values.items()
        if name != "training" and value is not before.get(name, ...) and _is_storable(value)
    }


def with_changes(first: Attributes, changes: Mapping[str, Any], device: torch.device) -> Attributes:
    attributes = [(own, dict(before)) for own, before in first]
    for key, value in changes.items():
        number, _, name = key.partition(".")
        attributes[int(number)][1][name] = value.to(device) if isinstance(value, Tensor) else value
    return attributes


def _is_storable(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.layout == torch.strided and not value.is_complex()
    if isinstance(value, list):
        return all(isinstance(item, int | float | str) for item in value)
    return isinstance(value, int | float | str | None)


def contents(value: Any, depth: int = 5) -> Any:
    """Changes when the value does, or anything that it holds."""
    if isinstance(value, Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if not depth or isinstance(value, type | ModuleType | logging.Logger):
        return None
    if isinstance(value, list | tuple | deque):
        return [contents(item, depth - 1) for item in value]
    held = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return repr(value) if held is None else {k: contents(v, depth - 1) for k, v in held.items()}
