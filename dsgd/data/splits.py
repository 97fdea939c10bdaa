"""From the data settings to the train, val and test examples."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch.utils._pytree import tree_leaves

from dsgd import lookup, randomness
from dsgd.catalog import GENERATED
from dsgd.data.datasets import read_datasets
from dsgd.data.examples import Corpus, Examples
from dsgd.data.folders import ImageFolders, read_folder
from dsgd.data.forms import check_alike
from dsgd.data.npz import read_npz
from dsgd.data.validation import unaugmented
from dsgd.errors import InputError
from dsgd.randomness import Purpose
from dsgd.settings import DataSettings

log = logging.getLogger(__name__)

DEFAULT_VAL_FRACTION = 0.1
"""Used when the data comes with no held-out set."""


def read_corpus(settings: DataSettings, seed: int, repeats: int = 1) -> Corpus:
    name = settings.name
    if isinstance(name, str) and Path(name).is_absolute() and Path(name).exists():
        reader = read_folder if Path(name).is_dir() else read_npz
        returned = lookup.call("data", reader, settings.args, path=Path(name))
    else:
        function = lookup.resolve("data", name)
        offered = {"repeats": repeats} if name in GENERATED else {"root": settings.folder}
        with randomness.seeded(seed, Purpose.DATASET):
            returned = lookup.call("data", function, settings.args, **offered)
    if settings.collate and isinstance(returned, Corpus | ImageFolders):
        raise InputError(
            f"data.collate: it is given a Dataset's items, and {name} is not a Dataset of yours. "
            "Remove it, or set data to a function that returns Datasets."
        )
    if isinstance(returned, Corpus):
        corpus = returned
        if settings.lazy is True:
            log.info("data.lazy has no effect: only Datasets and image folders can be lazy.")
    elif isinstance(returned, ImageFolders):
        corpus = read_datasets((returned.train, returned.held_out), settings, seed)
        corpus = replace(corpus, class_names=returned.classes, channel_axis=1)
    else:
        corpus = read_datasets(returned, settings, seed)
    _check_finite(corpus)
    check_alike(corpus)
    return corpus


def split(corpus: Corpus, settings: DataSettings, seed: int) -> dict[str, Examples]:
    """`train` and `val`, and `test` if validation was split off beside a held-out set."""
    train, fraction = corpus.train, settings.val_fraction
    if corpus.held_out is not None and fraction is None:
        others = {"val": corpus.held_out}
    else:
        if fraction is None:
            fraction = DEFAULT_VAL_FRACTION
            log.info("The data has no held-out set, so data.val_fraction is %s.", fraction)
        count = round(fraction * len(train))
        if not 0 < count < len(train):
            raise InputError(
                f"data.val_fraction: {fraction} of {len(train)} examples leaves one side empty."
            )
        order = randomness.permutation(seed, Purpose.VALIDATION_SPLIT, len(train))
        others = {"val": unaugmented(train.subset(np.sort(order[:count])), corpus)}
        if corpus.held_out is not None:
            others["test"] = corpus.held_out
        train = train.subset(np.sort(order[count:]))
    if settings.train_size is not None:
        if settings.train_size > len(train):
            raise InputError(
                f"data.train_size: {settings.train_size} is more than the {len(train)} "
                "training examples there are."
            )
        order = randomness.permutation(seed, Purpose.TRAIN_SUBSET, len(train))
        train = train.subset(np.sort(order[: settings.train_size]))
    return {"train": train} | others


def _check_finite(corpus: Corpus) -> None:
    for name, examples in (("training", corpus.train), ("held-out", corpus.held_out)):
        if examples is None:
            continue
        for role, tree in (("inputs", examples.inputs), ("targets", examples.targets)):
            for array in tree_leaves(tree):
                is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
                if is_float and not np.isfinite([array.min(), array.max()]).all():
                    row = np.argwhere(~np.isfinite(array))[0][0]
                    raise InputError(
                        f"data: the {name} {role} hold NaN or infinity, first at index {row}."
                    )
