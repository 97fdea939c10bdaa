"""The labels of a lazy Dataset, without reading its items where it lists them."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from dsgd.data.items import as_array
from dsgd.data.probe import Probe, changes_labels_in_evaluation
from dsgd.data.reader import Reader
from dsgd.data.sampling import Indices

log = logging.getLogger(__name__)

ATTRIBUTES = ("targets", "labels", "_labels")
"""Where torchvision's sets keep them."""


def with_labels(probe: Probe) -> Reader:
    """A list is trusted if the probed items agree with it. Each later item is checked too."""
    reader, probed = probe.reader, probe.labels
    assert probed is not None
    listed = _listed(reader.dataset)
    if listed is not None and listed.size == len(reader) * probed[0].size:
        listed = listed.reshape(-1, *probed.shape[1:])
        if np.array_equal(listed[probe.indices], probed):
            cast = listed.astype(probed.dtype)  # which may cut a fraction or a longer name
            labels = cast if np.array_equal(cast, listed) else listed
            return replace(reader, labels=labels, is_listed=True)
    log.info("Reading every item for its label. A `targets` list on the Dataset would spare that.")
    chunks = reader.chunks(np.arange(len(reader)))
    parts = [part for chunk in chunks for part in read_labels(reader, chunk)]
    if any(np.shape(part)[1:] != probed.shape[1:] for part in parts) and reader.has_own_collate:
        raise changes_labels_in_evaluation(reader)
    return replace(reader, labels=np.concatenate(parts))


def read_labels(reader: Reader, indices: Indices) -> list[np.ndarray]:
    """In parts, and in the order of `indices` even if the collate function sorts."""
    if reader.has_own_collate:
        return [targets for _, targets in reader.alone(indices)]
    return [as_array(reader.read(indices)[1])]


def _listed(dataset: Any) -> np.ndarray | None:
    if getattr(dataset, "target_transform", None) is not None:
        return None
    for name in ATTRIBUTES:
        try:
            listed = np.asarray(getattr(dataset, name))
        except (AttributeError, TypeError, ValueError):
            continue
        if listed.dtype.kind in "biufU" and listed.shape[:1] == (len(dataset),):
            return listed
    if isinstance(dataset, TensorDataset):
        return dataset.tensors[-1].numpy(force=True)
    if isinstance(dataset, Subset) and (whole := _listed(dataset.dataset)) is not None:
        return whole[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        parts = [own for own in map(_listed, dataset.datasets) if own is not None]
        if len(parts) == len(dataset.datasets):
            return np.concatenate([own.ravel() for own in parts]).reshape(len(dataset), -1)
    return None
