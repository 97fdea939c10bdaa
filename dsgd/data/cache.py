"""An experiment's data, read once for all the experiments that ask for the same."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsgd import lookup
from dsgd.catalog import GENERATED
from dsgd.data.batch_labels import with_codes
from dsgd.data.classes import balanced, class_labels, keep_classes, mislabelled
from dsgd.data.examples import Corpus, Examples
from dsgd.data.normalization import Normalization
from dsgd.data.splits import read_corpus, split
from dsgd.data.targets import Task, encode_targets
from dsgd.machine import machine_bytes
from dsgd.objective import targets_wanted
from dsgd.settings import Experiment

MEMORY_SHARE = 1 / 8
"""Of the machine's memory. Beyond it, what was used longest ago is read again when needed."""


@dataclass(frozen=True)
class Loaded:
    splits: dict[str, Examples]
    task: Task
    images: bool
    channel_axis: int | None
    solutions: np.ndarray | None = None
    clean: "Loaded | None" = None
    """The same before label noise."""

    @property
    def true_labels(self) -> np.ndarray | None:
        """The class of each training example. Noise must not change who holds it."""
        return class_labels((self.clean or self).splits["train"], self.task)

    @cached_property
    def normalization(self) -> Normalization:
        if self.clean:
            return self.clean.normalization
        return Normalization.fit(self.splits["train"], self.images, self.channel_axis)


class DataCache:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Loaded] = {}

    def load(self, experiment: Experiment) -> Loaded:
        data, seed = experiment.data, experiment.data_seed
        wanted = targets_wanted(experiment.loss)
        repeats = experiment.workers if experiment.independent else 1
        # A function of the user's may draw its examples. Files and stored sets ignore the seed.
        stored = isinstance(data.name, str) and not lookup.IMPORT_PATH.fullmatch(data.name)
        draws = None if stored and data.name not in GENERATED else (seed, repeats)
        reading = lookup.identity((data.args, data.lazy, data.collate))
        source = data.name, reading, data.root, data.classes, wanted, draws

        def read() -> Loaded:
            corpus, task = encode_targets(read_corpus(data, seed, repeats), wanted)
            if data.classes:
                corpus, task = keep_classes(corpus, task, data.classes)
            if wanted == "binary" and len(task.labels or []) == 2:
                task = replace(task, outputs=1)
            corpus = with_codes(corpus, task)
            held_out = {} if corpus.held_out is None else {"val": corpus.held_out}
            splits = {"train": corpus.train, **held_out}
            return Loaded(splits, task, corpus.images, corpus.channel_axis, corpus.solutions)

        def divide() -> Loaded:
            parts = whole.splits["train"], whole.splits.get("val")
            splits = split(
                Corpus(*parts, whole.images, channel_axis=whole.channel_axis), data, seed
            )
            if data.per_class:
                splits["train"] = balanced(splits["train"], whole.task, data.per_class, seed)
            return Loaded(splits, whole.task, whole.images, whole.channel_axis)

        def mislabel() -> Loaded:
            train = mislabelled(clean.splits["train"], clean.task, data.label_noise, seed)
            return replace(clean, splits=clean.splits | {"train": train}, clean=clean)

        whole, sizes = self._get(source, read), (data.val_fraction, data.train_size, data.per_class)
        undivided = "val" in whole.splits and not any(sizes)
        clean = whole if undivided else self._get((source, sizes, seed), divide)
        if not data.label_noise:
            return clean
        return self._get((source, sizes, seed, data.label_noise), mislabel)

    def _get(self, key: Hashable, make: Callable[[], Loaded]) -> Loaded:
        found = self._kept.pop(key) if key in self._kept else make()
        self._kept[key] = found  # now the newest
        while len(self._kept) > 2 and self._bytes() > MEMORY_SHARE * machine_bytes():
            del self._kept[next(iter(self._kept))]
        return found

    def _bytes(self) -> int:
        return sum(part.nbytes for kept in self._kept.values() for part in kept.splits.values())
