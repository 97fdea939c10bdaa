"""An experiment's data, read once for all the experiments that ask for the same."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from dsgd import lookup
from dsgd.data.batches import Normalization
from dsgd.data.examples import Corpus, Examples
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

    @cached_property
    def normalization(self) -> Normalization:
        return Normalization.fit(self.splits["train"].inputs, self.images)


class DataCache:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Loaded] = {}

    def load(self, experiment: Experiment) -> Loaded:
        data, seed = experiment.data, experiment.data_seed
        wanted = targets_wanted(experiment.loss)
        # A function of the user's may draw its examples. Files and built-in sets ignore the seed.
        drawn = not isinstance(data.name, str) or lookup.IMPORT_PATH.fullmatch(data.name)
        arguments = json.dumps(data.args, default=id, skipkeys=True)
        source = data.name, arguments, data.root, wanted, seed if drawn else None

        def read() -> Loaded:
            corpus, task = encode_targets(read_corpus(data, seed), wanted)
            held_out = {} if corpus.held_out is None else {"val": corpus.held_out}
            return Loaded({"train": corpus.train, **held_out}, task, corpus.images)

        def divide() -> Loaded:
            corpus = Corpus(whole.splits["train"], whole.splits.get("val"))
            return Loaded(split(corpus, data, seed), whole.task, whole.images)

        whole = self._get(source, read)
        if "val" in whole.splits and data.val_fraction is None and data.train_size is None:
            return whole
        return self._get((source, data.val_fraction, data.train_size, seed), divide)

    def _get(self, key: Hashable, make: Callable[[], Loaded]) -> Loaded:
        found = self._kept.pop(key) if key in self._kept else make()
        self._kept[key] = found  # now the newest
        while len(self._kept) > 2 and self._bytes() > MEMORY_SHARE * machine_bytes():
            del self._kept[next(iter(self._kept))]
        return found

    def _bytes(self) -> int:
        return sum(part.nbytes for kept in self._kept.values() for part in kept.splits.values())
