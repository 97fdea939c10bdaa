"""The mixing matrices, as a run folder keeps them."""

import io
from pathlib import Path

import numpy as np
import scipy.sparse

from dsgd.topology import Topology

MAX_ENTRIES_IN_CSV = 512**2


def matrix_file(topology: Topology) -> tuple[str, bytes]:
    """A file name and its content. The matrices of a period stand one below the other."""
    content = io.BytesIO()
    matrices = scipy.sparse.vstack([topology.sparse(turn) for turn in range(topology.period)])
    if topology.period * topology.workers**2 <= MAX_ENTRIES_IN_CSV:
        np.savetxt(content, matrices.toarray(), fmt="%.17g", delimiter=",")
        return "mixing_matrix.csv", content.getvalue()
    scipy.sparse.save_npz(content, matrices)
    return "mixing_matrix.npz", content.getvalue()


def read_matrices(path: Path) -> scipy.sparse.csr_array:
    if path.suffix == ".csv":
        return scipy.sparse.csr_array(np.loadtxt(path, delimiter=",", ndmin=2))
    return scipy.sparse.load_npz(path)
