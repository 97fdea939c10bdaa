"""Which training examples each worker holds. Each example goes to one, and none is left empty."""

import logging

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from dsgd.data.sampling import Indices
from dsgd.errors import InputError
from dsgd.randomness import Purpose, hashed, permutation
from dsgd.settings import DataSettings, Experiment
from dsgd.settings.data import BY_CLASS

log = logging.getLogger(__name__)

_SHARES, _ROUNDING, _DEALING, _WISHES, _SHUFFLE = range(5)
"""The draws of a partition by class, which must not depend on each other."""


def split_among_workers(
    experiment: Experiment, examples: int, labels: np.ndarray | None
) -> list[Indices]:
    """`labels` has each example's class, if the data has classes."""
    data, workers, seed = experiment.data, experiment.workers, experiment.seed
    for key in data.idle_keys():
        log.info("data.%s has no effect with data.partition=%s.", key, data.partition)
    if data.partition not in BY_CLASS:
        return partition(data.partition, examples, workers, seed)
    if labels is None:
        raise InputError(
            f"data.partition: {data.partition} needs one class for each example, and this data "
            "has none. Use iid or contiguous."
        )
    if experiment.independent:
        raise InputError(
            f"data.partition: with {data.partition}, the workers of independent=true would not be "
            "repeats of one problem. Use iid, or topology=disconnected and eval.workers=true."
        )
    return partition_by_class(data, labels, workers, seed)


def partition(scheme: str, examples: int, workers: int, seed: int) -> list[Indices]:
    """The shards' sizes differ by at most one."""
    _check_enough(examples, workers)
    if scheme == "contiguous":
        return np.array_split(np.arange(examples), workers)
    return np.array_split(permutation(seed, Purpose.PARTITION, examples), workers)


def partition_by_class(
    data: DataSettings, labels: np.ndarray, workers: int, seed: int
) -> list[Indices]:
    _check_enough(len(labels), workers)
    order = permutation(seed, Purpose.PARTITION, len(labels))
    order = order[labels[order].argsort(kind="stable")]  # by class, and at random within each
    sizes = np.unique(labels, return_counts=True)[1]
    if data.partition == "shards":
        owners = _label_shards(len(labels), workers, data.shards_per_worker, seed)
    else:
        share = _unequal if data.partition == "dirichlet" else _equal
        owners = share(_log_gammas(data.alpha, (len(sizes), workers), seed), sizes, seed)
    # Shuffled again, or `incremental` sampling and fixed batches would see one class at a time.
    shuffle = hashed(seed, Purpose.PARTITION, _SHUFFLE, order).argsort()
    order, owners = order[shuffle], _without_empty(owners[shuffle], workers)
    return np.split(order[owners.argsort(kind="stable")], np.bincount(owners).cumsum()[:-1])


def _label_shards(examples: int, workers: int, each: int, seed: int) -> Indices:
    """McMahan et al. 2017: cut the sorted examples into shards, and deal those at random."""
    if (shards := workers * each) > examples:
        raise InputError(
            f"data.shards_per_worker: {each} for each of {workers} workers is more than the "
            f"{examples} training examples. Use at most {examples // workers}."
        )
    dealt = hashed(seed, Purpose.PARTITION, _DEALING, np.arange(shards)).argsort() % workers
    return dealt[np.arange(examples) * shards // examples]


def _log_gammas(alpha: float, shape: tuple[int, int], seed: int) -> NDArray[np.float64]:
    """Their softmax along either axis is Dirichlet(α). The gammas themselves underflow at small α,
    so this uses Gamma(α) = Gamma(α + 1) · Uniform^(1/α).
    """
    # Unlike `Generator`, this class keeps its streams from one numpy to the next.
    draws = np.random.RandomState(hashed(seed, Purpose.PARTITION, _SHARES).view(np.uint32))
    return np.log(draws.standard_gamma(alpha + 1, shape)) - draws.exponential(1 / alpha, shape)


def _unequal(log_gammas: NDArray[np.float64], sizes: Indices, seed: int) -> Indices:
    """Each class is shared among the workers in Dirichlet proportions."""
    log.info("Workers count equally, so an example in a small shard weighs more in training.")
    ends = softmax(log_gammas, axis=1).cumsum(1)[:, :-1]
    classes = np.arange(len(sizes))
    offsets = _uniform(seed, _ROUNDING, classes)  # so that rounding favours no worker
    owners = [
        np.searchsorted(own * size, np.arange(size) + offset, side="right")
        for own, size, offset in zip(ends, sizes, offsets, strict=True)
    ]
    return np.concatenate(owners)


def _equal(log_gammas: NDArray[np.float64], sizes: Indices, seed: int) -> Indices:
    """Each worker fills its places from a Dirichlet mix of the classes that are not used up."""
    workers, left = log_gammas.shape[1], sizes.copy()
    places = np.arange(sizes.sum())
    waiting = hashed(seed, Purpose.PARTITION, _DEALING, places).argsort()
    classes = np.empty_like(places)
    for turn in range(len(sizes)):  # each turn fills every place or uses up a class
        if not len(waiting):
            break
        offered = np.flatnonzero(left)
        asking, rows = np.unique(waiting % workers, return_inverse=True)
        ends = softmax(log_gammas[np.ix_(offered, asking)].T, axis=1).cumsum(1)
        ends = (ends.clip(max=1) + np.arange(len(asking))[:, None]).ravel()  # to search all at once
        found = np.searchsorted(ends, rows + _uniform(seed, _WISHES, turn, waiting), side="right")
        classes[waiting] = wishes = offered[(found - rows * len(offered)).clip(0, len(offered) - 1)]
        granted = _ranks(wishes) < left[wishes]
        left -= np.bincount(wishes[granted], minlength=len(left))
        waiting = waiting[~granted]
    return classes.argsort(kind="stable") % workers


def _without_empty(owners: Indices, workers: int) -> Indices:
    """Drawing again until no worker is empty would never end at small α."""
    empty = np.flatnonzero(np.bincount(owners, minlength=workers) == 0)
    if len(empty):
        log.info("Workers that drew no example are each given one from the largest shards.")
        owners[_ranks(owners).argsort(kind="stable")[-len(empty) :]] = empty
    return owners


def _ranks(groups: Indices) -> Indices:
    """How many earlier entries are of the same group."""
    order, sizes = groups.argsort(kind="stable"), np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def _uniform(seed: int, *counters: int | Indices) -> NDArray[np.float64]:
    return (hashed(seed, Purpose.PARTITION, *counters) >> 11) / 2**53


def _check_enough(examples: int, workers: int) -> None:
    if workers > examples:
        raise InputError(
            f"workers: {workers} workers cannot share {examples} training examples. "
            f"Use at most {examples} workers, or more data."
        )
