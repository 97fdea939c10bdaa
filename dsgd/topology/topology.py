"""A periodic sequence of mixing matrices."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dsgd.traffic import Traffic

MAX_PERIOD = 1024


@dataclass(frozen=True, eq=False)
class Topology:
    """Matrices whose columns sum to 1, used in turn. Row k holds what worker k reads."""

    workers: int
    matrices: tuple[csr_array, ...] = ()
    """Empty for the complete graph, which mixes by a mean and needs no m² weights."""

    @classmethod
    def of(cls, period: Iterable[csr_array]) -> "Topology":
        """Copies the matrices into canonical form, in which each stored entry is a link."""
        matrices = tuple(csr_array(matrix, dtype=float, copy=True) for matrix in period)
        for matrix in matrices:
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return cls(matrices[0].shape[0], matrices)

    @classmethod
    def fixed(cls, matrix: csr_array) -> "Topology":
        return cls.of([matrix])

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

    def sparse(self, step: int = 0) -> csr_array:
        if not self.is_average:
            return self.matrices[step % self.period]
        size = self.workers
        readers = np.arange(size, dtype=np.int32)
        starts = np.arange(size + 1, dtype=np.int32) * size
        return csr_array((np.full(size**2, 1 / size), np.tile(readers, size), starts))

    def degrees(self, step: int = 0) -> NDArray[np.int64]:
        """How many other workers each worker reads from."""
        if self.is_average:
            return np.full(self.workers, self.workers - 1)
        matrix = self.matrices[step % self.period]
        return np.diff(matrix.indptr) - (matrix.diagonal() != 0)

    def rows_sent(self, step: int = 0) -> int:
        """Models sent in one round by all workers."""
        if self.is_average:
            return Traffic.of_average(self.workers).bytes
        return Traffic.of_round(self.sparse(step)).bytes
