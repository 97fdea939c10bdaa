"""The labels of a lazy Dataset, without reading its items where it lists them."""

import logging
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from dsgd.data.probe import Probe
from dsgd.data.reader import Lazy

log = logging.getLogger(__name__)

ATTRIBUTES = ("targets", "labels", "_labels")
"""Where torchvision's sets keep them."""


def find_labels(probe: Probe) -> np.ndarray:
    """A list is trusted if the probed items agree with it. Each later item is checked too."""
    reader, probed = probe.reader, probe.batch[1]
    listed = _listed(reader.dataset)
    if listed is not None and listed.size == len(reader) * probed[0].size:
        listed = listed.reshape(-1, *probed.shape[1:])
        if np.array_equal(listed[probe.indices], probed):
            return listed.astype(probed.dtype)
    log.info("Reading every item for its label. A `targets` list on the Dataset would spare that.")
    return np.concatenate([*Lazy(reader, np.arange(len(reader)), 1, None).arrays()])


def _listed(dataset: Any) -> np.ndarray | None:
    if getattr(dataset, "target_transform", None) is not None:
        return None
    for name in ATTRIBUTES:
        try:
            listed = np.asarray(getattr(dataset, name))
        except (AttributeError, TypeError, ValueError):
            continue
        if listed.dtype.kind in "biuf" and listed.shape[:1] == (len(dataset),):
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
