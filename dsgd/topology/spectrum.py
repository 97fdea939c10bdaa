"""How fast a topology mixes: its rate, its spectral gap and its eigenvalues."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import cycle, islice

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs, eigsh

from dsgd.topology.links import is_primitive
from dsgd.topology.topology import Topology

DENSE_LIMIT = 256
"""Above this many workers, an iterative solver finds the rate sooner than a decomposition."""
EXACT = 1e-13
"""A round that leaves less than this share of the disagreement leaves only rounding."""


def spectral_gap(topology: Topology) -> float:
    """1 − ‖P − 11ᵀ/m‖₂ for the product P of one period, or 1 − |λ₂| if it is unbalanced."""
    return 1 - rate(topology) ** topology.period


@lru_cache(maxsize=1)  # a run asks several times, and a large lattice takes seconds
def rate(topology: Topology) -> float:
    """The share of the disagreement that a round leaves, as a geometric mean over the period."""
    if topology.is_average or topology.workers == 1:
        return 0.0
    if not is_primitive(topology.matrices):
        return 1.0
    period = topology.period
    if (modes := fourier_modes(topology)) is not None:
        moduli = np.abs(modes[:, 1:])
        return min(1.0, float(((moduli * (moduli > EXACT)) ** (1 / period)).prod(axis=0).max()))
    shares = np.array(list(islice(shrinkage(topology), period)))
    if not shares.all():
        return 0.0
    typical = (shares ** (1 / period)).prod()
    return min(1.0, float(typical * _worst_case(topology, typical) ** (1 / period)))


def rounds_to(topology: Topology, share: float) -> int | None:
    """Rounds that leave at most this share of any disagreement. None if no number is sure to.

    Beyond the first period it counts whole periods. For an unbalanced graph it is asymptotic.
    """
    left, period = rate(topology), topology.period
    if left > 1 - 1e-14:
        return None
    if left**period > share:
        return period * math.ceil(math.log(share) / math.log(left) / period)
    if period == 1 or not topology.is_balanced:
        return period

    def is_enough(rounds: int) -> bool:
        return rate(Topology(topology.workers, topology.matrices[:rounds])) ** rounds <= share

    too_few = np.count_nonzero(np.cumprod(list(islice(shrinkage(topology), period))) > share)
    return bisect_left(range(period), True, min(int(too_few) + 1, period), key=is_enough)


def shrinkage(topology: Topology) -> Iterator[float]:
    """For each round, without end, the share that it leaves of a random disagreement."""
    values = _centred(np.random.default_rng(0).normal(size=(topology.workers, 8)))
    for matrix in cycle(topology.matrices if topology.workers > 1 else ()):
        values = _centred(matrix @ (values / np.linalg.norm(values)))
        if (share := float(np.linalg.norm(values))) < EXACT:
            break
        yield share
    while True:
        yield 0.0


def eigenvalues(topology: Topology) -> NDArray[np.complex128]:
    """The eigenvalues over one period, largest modulus first."""
    if (modes := fourier_modes(topology)) is not None:
        values = modes.prod(axis=0)
    elif topology.period == 1 and topology.is_symmetric:
        values = scipy.linalg.eigvalsh(topology.dense())
    else:
        values = scipy.linalg.eigvals(period_product(topology))
    return values[np.argsort(-np.abs(values), kind="stable")].astype(complex)


def fourier_modes(topology: Topology) -> NDArray[np.complex128] | None:
    """Each round's eigenvalues, if all are circulant: they then share orthogonal eigenvectors."""
    if topology.is_average:
        return np.eye(1, topology.workers, dtype=complex)
    shift = np.roll(np.arange(topology.workers), 1)
    if any((matrix[shift][:, shift] != matrix).nnz for matrix in topology.matrices):
        return None
    return np.fft.fft([matrix[[0]].toarray()[0] for matrix in topology.matrices])


def period_product(topology: Topology) -> NDArray[np.float64]:
    product = topology.dense()
    for matrix in topology.matrices[1:]:
        product = matrix @ product
    return product


def _worst_case(topology: Topology, typical: float) -> float:
    """The period's norm on disagreements, or its spectral radius if unbalanced, over typicalᵖ.

    Scaling and centring in every round keep a long period's tiny norm above rounding.
    """
    workers, forwards = topology.workers, topology.matrices
    backwards = tuple(matrix.T for matrix in reversed(forwards))

    def mixed(values: np.ndarray, matrices: tuple = forwards) -> np.ndarray:
        values = _centred(values)
        for matrix in matrices:
            values = _centred(matrix @ values) / typical
        return values

    if workers > DENSE_LIMIT:
        matrices = forwards + backwards if topology.is_balanced else forwards
        operator = LinearOperator((workers, workers), lambda x: mixed(x, matrices), dtype=float)
        start = np.random.default_rng(0).normal(size=workers)
        if topology.is_balanced:
            return math.sqrt(abs(eigsh(operator, 1, v0=start, ncv=64, tol=1e-12)[0][0]))
        with suppress(ArpackNoConvergence):  # several, since many have nearly the same modulus
            return np.abs(eigs(operator, 8, v0=start, ncv=96, tol=1e-10, maxiter=300)[0]).max()
    product = mixed(np.eye(workers))
    if topology.is_balanced:
        return float(np.linalg.norm(product, 2))
    return np.abs(scipy.linalg.eigvals(product)).max()


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=0)
