"""What a sampler puts in order: each shard's single examples, or its fixed batches."""

import logging

import numpy as np

from dsgd.data.classes import class_labels
from dsgd.data.examples import Examples
from dsgd.data.sampling import Indices
from dsgd.data.targets import Task
from dsgd.errors import InputError
from dsgd.settings import Experiment

log = logging.getLogger(__name__)


def cut_pieces(
    experiment: Experiment, shards: list[Indices], train: Examples, task: Task
) -> list[Indices]:
    """For each worker, [pieces, examples of a piece], in the order of `incremental`."""
    data, size = experiment.data, experiment.batch_size
    by_class = data.batches in ("mixed", "single_class")
    if by_class and class_labels(train, task) is None:
        raise InputError(
            f"data.batches: {data.batches} needs one class for each example. Use fixed."
        )
    if data.drop_last and (smallest := min(map(len, shards))) < size:
        raise InputError(
            f"data.drop_last: a shard of {smallest} examples has no whole batch of {size}. "
            "Lower batch_size or workers."
        )
    order = _order(experiment)
    if order is not None and len(order) == len(train):
        ranks = np.argsort(order)
        shards, order = [shard[np.argsort(ranks[shard])] for shard in shards], None
    if data.batches == "stream":
        pieces = [(shard if order is None else np.sort(shard))[:, None] for shard in shards]
    else:
        pieces = [_batches(shard, train, data.batches, size) for shard in shards]
        if extra := sum(own.size for own in pieces) - len(train):
            log.info("To fill the fixed batches, %d examples are repeated.", extra)
    if order is None:
        return pieces
    if (counts := sorted(set(map(len, pieces)))) != [len(order)]:
        kind = "examples" if data.batches == "stream" else "batches"
        raise InputError(
            f"data.order: it has {len(order):,} entries. There are {len(train):,} training "
            f"examples, and a worker has {' or '.join(map(str, counts))} {kind}."
        )
    return [own[order] for own in pieces]


def _batches(shard: Indices, train: Examples, kind: str, size: int) -> Indices:
    """A last batch that falls short is filled from the start."""
    groups = [shard]
    if kind != "fixed":
        labels = train.targets[shard]
        groups = [shard[labels == label] for label in np.unique(labels)]
    if kind == "mixed":  # each class is spread evenly along the shard
        places = np.concatenate([(np.arange(len(own)) + 0.5) / len(own) for own in groups])
        groups = [np.concatenate(groups)[np.argsort(places, kind="stable")]]
    return np.concatenate([np.resize(own, (-(-len(own) // size), size)) for own in groups])


def _order(experiment: Experiment) -> Indices | None:
    if (given := experiment.data.order) is None:
        return None
    try:
        order = np.asarray(
            np.lib.format.open_memmap(given, "r") if isinstance(given, str) else given
        )
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"data.order: cannot read {given} as a .npy file: {error}") from error
    if order.ndim != 1 or not np.array_equal(np.sort(order), np.arange(len(order))):
        raise InputError(f"data.order: expected each number from 0 to {order.size - 1} once.")
    if experiment.data.sampling != "incremental":
        log.info("data.order has no effect unless data.sampling is incremental.")
        return None
    return order.astype(np.int64)
