"""Which example each twin replaces, with what, and when that first matters."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
from torch.utils._pytree import tree_leaves

from dsgd import lookup, randomness
from dsgd.data.examples import Examples
from dsgd.data.reader import Lazy
from dsgd.data.sampling import Indices, first_draws
from dsgd.errors import InputError
from dsgd.randomness import Purpose
from dsgd.settings import Experiment
from dsgd.settings.data import BY_CLASS

METHOD = (
    *("workers", "batch_size", "model", "loss", "topology", "algorithm", "optimizer"),
    *("faults", "control"),
)
DATA_METHOD = (
    "normalize",
    "partition",
    "sampling",
    "order",
    "batches",
    "reshuffled_epochs",
    "drop_last",
)


@dataclass(frozen=True)
class Pairs:
    """One entry for each twin. Twin j is the same however many there are."""

    positions: Indices
    """In the training split."""
    replacements: Indices
    """In the split `source`."""
    source: str
    workers: Indices
    """Whose shard holds the position."""
    forks: Indices
    """The last state that a twin shares with the base run; `steps` if they never part."""
    probes: Indices
    """The evaluated validation examples that cannot be a replacement."""
    data_crc: int
    """Tells whether the indices of two runs mean the same examples."""
    method_crc: int
    """Tells whether two runs train in the same way, but for their seeds."""

    def steps_by(self, step: int) -> int:
        """The updates that the twins together have made when the base run has made `step`."""
        return int((step - self.forks).clip(min=0).sum())


def draw_pairs(
    experiment: Experiment, splits: dict[str, Examples], pieces: list[Indices], evaluated: Indices
) -> Pairs:
    """`evaluated` is the validation examples that evaluations use."""
    seed, twins = experiment.stability_seed, np.arange(experiment.stability.twins)
    size, held_out = len(splits["train"]), len(splits["val"])
    positions = (randomness.hashed(seed, Purpose.REPLACED, twins) % size).astype(np.int64)
    source, replacements, probes = "train", positions, np.sort(evaluated)
    if experiment.stability.replacement == "held_out":
        # From a fixed half, so that any number of twins has the same probes.
        pool = randomness.permutation(seed, Purpose.REPLACEMENTS, held_out)[: -(-held_out // 2)]
        source, replacements = "val", pool[twins % len(pool)]
        probes = np.setdiff1d(evaluated, pool)
    if not len(probes):
        raise InputError(
            "stability.twins: every evaluated validation example may be a replacement, which "
            "leaves none to compare the models on. Hold out more, or raise eval.max_examples."
        )

    owners = np.empty(size, np.int64)
    for worker, own in enumerate(pieces):
        owners[own] = worker
    workers, forks = owners[positions], np.empty_like(positions)
    for worker in np.unique(workers):
        own = workers == worker
        first = first_draws(positions[own], worker, pieces[worker], experiment)
        forks[own] = first // experiment.batch_size
    checksums = data_checksum(splits), _method_checksum(experiment)
    return Pairs(positions, replacements, source, workers, forks, probes, *checksums)


def _method_checksum(experiment: Experiment) -> int:
    settings = experiment.to_dict()
    method = [settings[key] for key in METHOD] + [settings["data"][key] for key in DATA_METHOD]
    # Keys without effect are left out: runs that differ only in them train in the same way.
    optional = BY_CLASS.get(experiment.data.partition, ""), "label_noise", "augment", "collate"
    method += [{key: value} for key in optional if (value := settings["data"].get(key))]
    text = json.dumps(method, default=lambda v: lookup.describe(v) if callable(v) else None)
    return zlib.crc32(text.encode())


def data_checksum(splits: dict[str, Examples]) -> int:
    crc = 0
    for part in (splits["train"], splits["val"]):
        for array in tree_leaves((part.inputs, part.targets)):
            for values in _sampled(array) if isinstance(array, Lazy) else [array]:
                crc = zlib.crc32(np.ascontiguousarray(values).data, crc)
    return crc


def _sampled(lazy: Lazy) -> list[np.ndarray]:
    """Which items they are, and what a few of them hold."""
    some = lazy[np.linspace(0, len(lazy) - 1, min(len(lazy), 32), dtype=np.int64)]
    return [lazy.indices, *tree_leaves([*some.arrays()])]
