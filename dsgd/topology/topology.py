"""A periodic sequence of mixing matrices."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Topology:
    """Doubly stochastic matrices, used in turn. Worker k averages with the weights in row k."""

    workers: int
    matrices: tuple[csr_array, ...] = ()
    """Empty for the complete graph, which mixes by a mean and needs no m² weights."""

    @classmethod
    def fixed(cls, matrix: csr_array) -> "Topology":
        matrix = csr_array(matrix)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(matrix.shape[0], (matrix,))

    @property
    def is_average(self) -> bool:
        return not self.matrices

    @property
    def period(self) -> int:
        return len(self.matrices) or 1

    def starting_at(self, turn: int) -> "Topology":
        matrices = self.matrices[turn:] + self.matrices[:turn]
        return Topology(self.workers, matrices) if turn else self

    def dense(self, step: int = 0) -> NDArray[np.float64]:
        if self.is_average:
            return np.full((self.workers, self.workers), 1 / self.workers)
        return self.matrices[step % self.period].toarray()

    def degrees(self, step: int = 0) -> NDArray[np.int64]:
        """How many other workers each worker reads from."""
        if self.is_average:
            return np.full(self.workers, self.workers - 1)
        matrix = self.matrices[step % self.period]
        return np.diff(matrix.indptr) - (matrix.diagonal() != 0)

    def rows_sent(self, step: int = 0) -> int:
        """Models sent in one round by all workers. An average costs what ring all-reduce does."""
        return 2 * (self.workers - 1) if self.is_average else int(self.degrees(step).sum())
