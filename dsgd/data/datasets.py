"""Users' torch Datasets: read once into memory where that is safe, and otherwise lazily."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from torch.utils.data import IterableDataset

from dsgd import lookup
from dsgd.data.examples import Corpus, Examples
from dsgd.data.items import as_array
from dsgd.data.labels import find_labels
from dsgd.data.probe import Probe
from dsgd.data.reader import Lazy, Reader
from dsgd.errors import InputError
from dsgd.machine import machine_bytes
from dsgd.settings import DataSettings

log = logging.getLogger(__name__)

MEMORY_SHARE = 1 / 4
"""Of the machine's memory. The splits and the object store each hold another copy."""


def read_datasets(returned: Any, settings: DataSettings, seed: int) -> Corpus:
    """From a (train, val) pair of map-style Datasets, or the first alone."""
    paired = isinstance(returned, tuple | list) and len(returned) == 2
    datasets = [returned[0], returned[1]][: 1 + (returned[1] is not None)] if paired else [returned]
    collate = settings.collate and lookup.resolve("data.collate", settings.collate)
    collate = lookup.call("data.collate", collate, {}) if inspect.isclass(collate) else collate
    probes = [Probe.of(Reader(_checked(own), collate or None, seed)) for own in datasets]
    if not all(probe.reader.is_seedable for probe in probes):
        log.warning(
            "The Dataset gives other items under the same seed, so this run will not repeat, and "
            "actors may make the same draws. Draw from the global generator of torch, numpy or "
            "random, not from one of its own."
        )
    parts = _read(probes, settings.lazy)
    images = getattr(parts[0].first_input, "ndim", 0) == 4
    return Corpus(parts[0], parts[1] if len(parts) > 1 else None, images)


def fits_in_memory(size_bytes: int) -> bool:
    return size_bytes <= MEMORY_SHARE * machine_bytes()


def _checked(dataset: Any) -> Any:
    if isinstance(dataset, IterableDataset):
        raise InputError(
            "data: an IterableDataset cannot be split among workers by index. Return a Dataset "
            "with __len__ and __getitem__."
        )
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise InputError(
            "data: the function must return (train, val): two non-empty Datasets with a length, "
            "whose items are (input, target) pairs."
        )
    return dataset


def _read(probes: Sequence[Probe], lazy: bool | str) -> list[Examples]:
    readers = [probe.reader for probe in probes]
    size = sum(len(reader) * reader.item_bytes for reader in readers)
    if lazy == "auto" and not fits_in_memory(size):
        log.info(
            "The data would take %.1f GB, so it is read batch by batch. Each evaluation reads all "
            "of it, unless eval.max_examples is set.",
            size / 1e9,
        )
    elif lazy is not True:
        if not any(reader.is_random or reader.collate for reader in readers):
            parts = [_in_memory(reader) for reader in readers]
            if None not in parts:
                return [part for part in parts if part is not None]
        if lazy is False:
            raise InputError(
                "data.lazy: false would read the Dataset once, and so freeze its random "
                "transforms. Use auto, or remove them."
            )
    labelled = all(probe.has_labels for probe in probes)
    return [_lazily(probe, labelled) for probe in probes]


def _lazily(probe: Probe, labelled: bool) -> Examples:
    labels = find_labels(probe) if labelled else None
    reader = replace(probe.reader, labels=labels)
    inputs, targets = (
        Lazy(reader, np.arange(len(reader)), role, tree_map(lambda own: own[:1].copy(), part))
        for role, part in enumerate(probe.batch)
    )
    return Examples(inputs, targets if labels is None else labels)


def _in_memory(reader: Reader) -> Examples | None:
    """None if an item draws after all."""
    arrays: list[np.ndarray] = []
    for chunk in reader.chunks(np.arange(len(reader))):
        if (items := reader.undrawn(chunk)) is None:
            return None
        if not arrays:
            first = items[:1]
        # With the first item, so that a chunk of another shape or type is noticed.
        leaves, structure = tree_flatten(reader.batch(first + items, reader.own_seeds(chunk)))
        for index, part in enumerate(map(as_array, leaves)):
            if index == len(arrays):
                arrays.append(np.empty((len(reader), *part.shape[1:]), part.dtype))
            arrays[index] = arrays[index].astype(np.result_type(arrays[index], part), copy=False)
            arrays[index][chunk[0] : chunk[-1] + 1] = part[1:]
    return Examples(*tree_unflatten(arrays, structure))
