"""Many rounds at once, for a cohort that holds all workers.

Their m × m Gram matrix gives the distances after any rounds, and one product then makes them all.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from dsgd.products import times_transposed
from dsgd.topology import Topology
from dsgd.training.rows import MAX_SCRATCH_BYTES, column_blocks

BLOCK_COLUMNS = 50_000
"""Long, since each product has a fixed cost, and no power of two, whose rows share cache sets."""
GRAM_ROUNDING = 400
"""A generous multiple of the precision, for the error of a long sum of products."""


class Leap:
    def __init__(self, rows: Tensor, topology: Topology) -> None:
        """The topology's first matrix is the next round's."""
        self._rows, self._matrices, workers = rows, topology.matrices, len(rows)
        # Differences from one worker give the same distances, with far less rounding.
        self._kept = list(self._differences()) if rows.nbytes <= MAX_SCRATCH_BYTES else []
        blocks = self._kept or self._differences()
        parts = (times_transposed(part, part).double() for _, part in blocks)
        gram = sum(parts, rows.new_zeros((), dtype=torch.float64)).cpu().numpy() / workers
        self.doubt = GRAM_ROUNDING * torch.finfo(rows.dtype).eps * float(gram.trace())
        """How far off a forecast of Ξ² could be."""
        self._centring = np.eye(workers) - 1 / workers
        self._both = np.hstack([self._centring, gram - gram.mean(0)])
        """E and EG side by side, where E W is the mixed rows minus their mean."""

    def exact_readings(self) -> Iterator[float]:
        """Ξ² now, and after each further round."""
        for matrix in cycle(self._matrices):
            yield _mean_square(self._both)
            self._both = matrix @ self._both

    def local_readings(self, gap: float) -> Iterator[float]:
        """(Θ / gap)² now, and after each further period."""
        while True:
            ahead = self._both
            for matrix in self._matrices:
                ahead = matrix @ ahead
            yield _mean_square(ahead - self._both) / gap**2
            self._both = ahead

    def take(self) -> None:
        """Mix the rows, up to the latest reading."""
        # The product of the rounds, less the identity. Its rows sum to 0.
        change = torch.from_numpy(self._both[:, : len(self._rows)] - self._centring).to(self._rows)
        for block, differences in self._kept[::-1] or self._differences():
            self._rows[:, block].add_(times_transposed(change, differences.T))

    def _differences(self) -> Iterator[tuple[slice, Tensor]]:
        for block in column_blocks(self._rows, BLOCK_COLUMNS * min(len(self._rows), 32)):
            yield block, self._rows[:, block] - self._rows[0, block]


def _mean_square(both: np.ndarray) -> float:
    """The trace of E G Eᵀ."""
    return abs(float(np.einsum("ij,ij", both[:, : len(both)], both[:, len(both) :])))
