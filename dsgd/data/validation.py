"""Keeping the training set's random transform off the validation set that is split from it."""

import logging
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_map, tree_map_only

from dsgd.data.datasets import layers
from dsgd.data.examples import Corpus, Examples
from dsgd.data.forms import check_alike
from dsgd.data.probe import Probe
from dsgd.data.reader import Lazy, Reader
from dsgd.errors import InputError

log = logging.getLogger(__name__)


def unaugmented(val: Examples, corpus: Corpus) -> Examples:
    """Read through the held-out Dataset's `transform`, if the training one is random."""
    if val.is_lazy and _is_augmented(val.inputs.reader) and corpus.held_out is not None:
        with suppress(AttributeError, InputError):  # there is none, or it does not fit these items
            val = _through(val, corpus.held_out, corpus)
    if val.is_lazy and _is_augmented(val.inputs.reader):
        log.warning(
            "Validation is split off a Dataset with random transforms and goes through them, so "
            "val/* may look worse than it is. Return a validation Dataset without them and leave "
            "data.val_fraction unset, or give the training and held-out Datasets a `transform`."
        )
    return val


def _is_augmented(reader: Reader) -> bool:
    return reader.items_draw or not reader.is_seedable


def _through(val: Examples, held_out: Examples, corpus: Corpus) -> Examples:
    holders = layers(held_out.inputs.reader.dataset)
    transform = next((own for own in holders if hasattr(own, "transform")), holders[0]).transform
    reader = val.inputs.reader
    dataset = _with_transform(reader.dataset, transform)
    probe = Probe.of(replace(reader, dataset=dataset))

    def moved(lazy: Lazy) -> Lazy:
        first = tree_map(lambda own: own[:1].copy(), probe.batch[lazy.role])
        return replace(lazy, reader=probe.reader, first=first)

    val = Examples(*tree_map_only(Lazy, moved, (val.inputs, val.targets)))
    check_alike(replace(corpus, held_out=val))
    log.info("Validation is read through the held-out Dataset's transform.")
    return val


def _with_transform(dataset: Any, transform: Any) -> Any:
    dataset = copy(dataset)
    if hasattr(dataset, "transform"):
        dataset.transform = transform
    else:
        dataset.dataset = _with_transform(dataset.dataset, transform)
    return dataset
