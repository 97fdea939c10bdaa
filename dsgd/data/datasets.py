"""Users' torch Datasets: read once into memory where that is safe, and otherwise lazily."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from torch.utils.data import IterableDataset, Subset

from dsgd import lookup
from dsgd.data.examples import Corpus, Examples, channel_axis_of, looks_like_images
from dsgd.data.items import as_array, is_text
from dsgd.data.labels import with_labels
from dsgd.data.probe import Probe
from dsgd.data.reader import Lazy, Reader
from dsgd.errors import InputError
from dsgd.machine import machine_bytes
from dsgd.settings import DataSettings

log = logging.getLogger(__name__)

MEMORY_SHARE = 1 / 4
"""Of the machine's memory. The splits and the object store each hold another copy."""
HELD_OUT_KEYS = ("val", "valid", "validation", "test")


def read_datasets(returned: Any, settings: DataSettings, seed: int) -> Corpus:
    """From a (train, val) pair of map-style Datasets, a dict of them, or the first alone."""
    collate = settings.collate and lookup.resolve("data.collate", settings.collate)
    collate = lookup.call("data.collate", collate, {}) if inspect.isclass(collate) else collate
    datasets = zip(_datasets(returned), ("training", "held-out"), strict=False)
    probes = [
        Probe.of(Reader(_checked(own), collate or None, seed, name)) for own, name in datasets
    ]
    if any(hasattr(layer, "set_epoch") for layer in layers(probes[0].reader.dataset)):
        log.warning(
            "The Dataset's set_epoch is never called. Draw from a global generator instead."
        )
    train, *held_out = parts = _read(probes, settings.lazy)
    if not all(part.inputs.reader.is_seedable for part in parts if part.is_lazy):
        log.warning(
            "The Dataset keeps a generator or a count of its own, so this run will not repeat, and "
            "actors may make the same draws. Draw from the global generator of torch, numpy or "
            "random."
        )
    images = looks_like_images(train.first_input)
    axis = channel_axis_of(train.first_input) if images else 1
    return Corpus(train, held_out[0] if held_out else None, images, channel_axis=axis)


def layers(dataset: Any) -> list[Any]:
    """The Dataset, and each one that it is a Subset of."""
    return [dataset, *layers(dataset.dataset)] if isinstance(dataset, Subset) else [dataset]


def fits_in_memory(size_bytes: int) -> bool:
    return size_bytes <= MEMORY_SHARE * machine_bytes()


def _datasets(returned: Any) -> list[Any]:
    one_held_out = "Keep one held-out set; data.val_fraction splits validation off train."
    if isinstance(returned, Mapping) and all(isinstance(key, str) for key in returned):
        held_out = [returned[key] for key in HELD_OUT_KEYS if key in returned]
        if "train" not in returned or len(held_out) != min(1, len(returned) - 1):
            raise InputError(
                f"data: the function returns a dict of {[*returned]}. Its keys must be train and "
                f"one of {', '.join(HELD_OUT_KEYS)}. {one_held_out}"
            )
        returned = returned["train"], (held_out or [None])[0]
    if not isinstance(returned, tuple | list):
        return [returned]
    if len(returned) == 3 and not isinstance(returned[0], tuple | dict):  # those would be items
        raise InputError(f"data: the function returns (train, val, test). {one_held_out}")
    return [*returned][: 1 + (returned[1] is not None)] if len(returned) == 2 else [returned]


def _checked(dataset: Any) -> Any:
    if isinstance(dataset, IterableDataset):
        raise InputError(
            "data: an IterableDataset cannot be split among workers by index. Return a Dataset "
            "with __len__ and __getitem__."
        )
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise InputError(
            "data: the function must return (train, val): two non-empty Datasets with a length, "
            "whose items are (input, target) pairs. Of a DataLoader, return its `dataset`."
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
            probes = [_revised(*own) for own in zip(probes, parts, strict=True)]
            if not any(probe.reader.is_random for probe in probes):
                return [part for part in parts if part is not None]
        if lazy is False:
            raise InputError(
                "data.lazy: false would read the Dataset once, and so freeze its random "
                "transforms. Use auto, or remove them."
            )
    labelled = all(probe.labels is not None for probe in probes)
    return [_lazily(probe, labelled) for probe in probes]


def _revised(probe: Probe, part: Examples | None) -> Probe:
    """With what a pass over all the items has shown."""
    if part is None:
        return replace(probe, reader=replace(probe.reader, is_random=True))
    if probe.repeats():
        return probe
    return replace(probe, reader=replace(probe.reader, is_random=True, is_seedable=False))


def _lazily(probe: Probe, labelled: bool) -> Examples:
    if is_text(probe.batch[1]) and not labelled:
        raise InputError("data: names as labels must be fixed for each item. Return integers.")
    reader = with_labels(probe) if labelled else probe.reader
    inputs, targets = (
        Lazy(reader, np.arange(len(reader)), role, tree_map(lambda own: own[:1].copy(), part))
        for role, part in enumerate(probe.batch)
    )
    return Examples(inputs, targets if reader.labels is None else reader.labels)


def _in_memory(reader: Reader) -> Examples | None:
    """None if an item draws after all."""
    arrays: list[np.ndarray] = []
    for chunk in reader.chunks(np.arange(len(reader))):
        if (items := reader.undrawn(chunk)) is None:
            return None
        if not arrays:
            first = items[:1]
        # With the first item, so that a chunk of another shape or type is noticed.
        batch = reader.batch(first + items, np.append(0, chunk), reader.own_seeds(chunk))
        leaves, structure = tree_flatten(batch)
        for index, part in enumerate(map(as_array, leaves)):
            if index == len(arrays):
                arrays.append(np.empty((len(reader), *part.shape[1:]), part.dtype))
            arrays[index] = arrays[index].astype(np.result_type(arrays[index], part), copy=False)
            arrays[index][chunk[0] : chunk[-1] + 1] = part[1:]
    return Examples(*tree_unflatten(arrays, structure))
