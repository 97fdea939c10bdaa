"""A periodic sequence of mixing matrices."""

from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def is_symmetric(self) -> bool:
        return all(abs(matrix - matrix.T).max() < 1e-12 for matrix in self.matrices)

    @cached_property
    def is_balanced(self) -> bool:
        """Doubly stochastic. If not, only the columns sum to 1, which push-sum makes up for."""
        return all(abs(matrix.sum(axis=1) - 1).max() < 1e-9 for matrix in self.matrices)

    def imbalance(self) -> str:
        """The first row at fault, if the topology is not balanced."""
        sums = np.concatenate([matrix.sum(axis=1) for matrix in self.matrices])
        row = int(np.argmax(abs(sums - 1) >= 1e-9))
        return f"the row of worker {row % self.workers} sums to {sums[row]:.6g}"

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
