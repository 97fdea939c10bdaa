"""Sending a memory-mapped array as its file's name. Pickle would read the whole file instead."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ray.util


@contextmanager
def maps_by_name() -> Iterator[None]:
    ray.util.register_serializer(np.memmap, serializer=_described, deserializer=_mapped)
    try:
        yield
    finally:
        ray.util.deregister_serializer(np.memmap)


def _described(array: np.memmap) -> Any:
    whole = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    # A copy keeps the class but not the file, and a private map may differ from its file.
    if whole.filename is None or whole.mode == "c":
        return np.asarray(array)
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return str(whole.filename), array.shape, array.dtype, offset, array.strides


def _mapped(described: Any) -> np.ndarray:
    if isinstance(described, np.ndarray):
        return described
    file, shape, dtype, offset, strides = described
    return np.ndarray(shape, dtype, np.memmap(file, mode="r"), offset, strides)
