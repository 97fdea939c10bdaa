"""The mixing matrices, as a run folder keeps them."""

import io

import numpy as np
import scipy.sparse

from dsgd.topology import Topology

MAX_WORKERS_IN_CSV = 512


def matrix_file(topology: Topology) -> tuple[str, bytes]:
    """A file name and its content. The matrices of a period stand one below the other."""
    content = io.BytesIO()
    matrices = np.concatenate([topology.dense(step) for step in range(topology.period)])
    if topology.workers <= MAX_WORKERS_IN_CSV:
        np.savetxt(content, matrices, fmt="%.17g", delimiter=",")
        return "mixing_matrix.csv", content.getvalue()
    scipy.sparse.save_npz(content, scipy.sparse.csr_array(matrices))
    return "mixing_matrix.npz", content.getvalue()
