"""Which workers are absent, and which links are down."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, eye_array

from dsgd.randomness import Purpose, hashed
from dsgd.settings import Experiment
from dsgd.traffic import readers_of

Mask = NDArray[np.bool_]


def absent_workers(experiment: Experiment, step: int) -> Mask | None:
    if not (chance := experiment.faults.absence):
        return None
    return _happens(chance, experiment.seed, Purpose.ABSENCE, step, np.arange(experiment.workers))


def with_diagonal(matrix: csr_array) -> csr_array:
    """The same matrix, with room for what a worker keeps."""
    padded = csr_array(matrix + eye_array(matrix.shape[0]))
    padded.sort_indices()
    padded.data[padded.indices == readers_of(padded)] = matrix.diagonal()
    return padded


def thinned(
    matrix: csr_array, experiment: Experiment, step: int, number: int, absent: Mask | None
) -> csr_array:
    """What is left of a matrix `with_diagonal` in that round of that step. Lost entries are 0.

    A sender keeps the share that it cannot send, so the columns still sum to 1. Links fail both
    ways, so a symmetric matrix stays symmetric, and its rows sum to 1 too.
    """
    readers, senders = readers_of(matrix), matrix.indices
    link = np.minimum(readers, senders), np.maximum(readers, senders)
    chance, own = experiment.faults.link_loss, readers == senders
    down = _happens(chance, experiment.seed, Purpose.LINK_LOSS, step, number, *link)
    if absent is not None:
        down |= absent[readers] | absent[senders]
    lost = matrix.data * (down & ~own)
    weights = matrix.data - lost
    weights[own] += np.bincount(senders, lost)
    return csr_array((weights, senders, matrix.indptr), matrix.shape)


def _happens(chance: float, seed: int, purpose: Purpose, *counters: ArrayLike) -> Mask:
    return hashed(seed, purpose, *counters) < np.uint64(int(chance * 2**64))
