"""Eigenvalues and the spectral gap."""

from functools import lru_cache

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from dsgd.topology.topology import Topology

DENSE_LIMIT = 256
"""Above this many workers, an iterative solver finds the gap sooner than a decomposition."""


@lru_cache(maxsize=1)  # a run asks several times, and a large lattice takes seconds
def spectral_gap(topology: Topology) -> float:
    """1 − ‖P − 11ᵀ/m‖₂, where P is the product of one period's matrices."""
    if topology.is_average:
        return 1.0
    product = _period_product(topology)
    if connected_components(product, return_labels=False) > 1:
        return 0.0
    if _is_circulant(product):  # normal, so its singular values are its eigenvalues' moduli
        norm = np.abs(np.fft.fft(product[[0]].toarray()[0])[1:]).max(initial=0)
    elif topology.workers <= DENSE_LIMIT:
        norm = np.linalg.norm(product.toarray() - 1 / topology.workers, 2)
    else:
        transpose = product.T.tocsr()
        gram = LinearOperator(
            product.shape, lambda x: transpose @ (product @ x) - x.mean(), dtype=float
        )
        start = np.random.default_rng(0).normal(size=topology.workers)
        norm = np.sqrt(abs(eigsh(gram, 1, v0=start, ncv=64, tol=1e-12)[0][0]))
    return float(np.clip(1 - norm, 0, 1))


def eigenvalues(topology: Topology) -> NDArray[np.complex128]:
    """The eigenvalues over one period, largest modulus first."""
    if topology.is_average:
        return np.eye(1, topology.workers, dtype=complex)[0]
    product = _period_product(topology)
    if _is_circulant(product):
        values = np.fft.fft(product[[0]].toarray()[0])
    elif (product != product.T).nnz == 0:
        values = scipy.linalg.eigvalsh(product.toarray())
    else:
        values = scipy.linalg.eigvals(product.toarray())
    return values[np.argsort(-np.abs(values), kind="stable")].astype(complex)


def _period_product(topology: Topology) -> csr_array:
    product = topology.matrices[0]
    for matrix in topology.matrices[1:]:
        product = matrix @ product
    return product


def _is_circulant(matrix: csr_array) -> bool:
    shift = np.roll(np.arange(matrix.shape[0]), 1)
    return bool((matrix[shift][:, shift] != matrix).nnz == 0)
