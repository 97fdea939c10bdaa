"""What the workers would send on separate machines, and how long a network would take over it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HOPS, LINK_BYTES, COMPUTE = "network/hops", "network/link_bytes", "network/compute_seconds"
SECONDS, TO_TARGET = "network/seconds", "network/seconds_to_target"


def readers_of(matrix: "csr_array") -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


class Traffic(NamedTuple):
    rounds: int = 0
    bytes: int = 0
    """Sent by all workers."""
    hops: int = 0
    """Latencies that pass one after another."""
    link_bytes: float = 0.0
    """Through the busiest worker's link in each round, one way."""

    @classmethod
    def of_round(cls, matrix: "csr_array") -> "Traffic":
        """For messages of one byte."""
        readers = readers_of(matrix)
        live = (matrix.data != 0) & (matrix.indices != readers)
        busiest = max(
            np.bincount(ends[live], minlength=1).max() for ends in (readers, matrix.indices)
        )
        return cls(1, int(live.sum()), int(live.any()), float(busiest))

    @classmethod
    def of_average(cls, workers: int) -> "Traffic":
        """The bytes of ring all-reduce, in the few hops of recursive halving and doubling."""
        sent = 2 * (workers - 1)
        return cls(1, sent, 2 * (workers - 1).bit_length(), sent / workers)

    def plus(self, other: "Traffic", size: int) -> "Traffic":
        """After that round too, with messages of `size` bytes."""
        return Traffic(
            self.rounds + other.rounds,
            self.bytes + other.bytes * size,
            self.hops + other.hops,
            self.link_bytes + other.link_bytes * size,
        )


def seconds(metrics: Any, gbps: Any, latency_ms: Any) -> Any:
    """For one evaluation's metrics, or a table of them.

    Every round waits for its slowest worker, and nothing overlaps.
    """
    waiting = metrics[HOPS] * latency_ms / 1e3 + 8 * metrics[LINK_BYTES] / (gbps * 1e9)
    return metrics[COMPUTE] + waiting


def reaches(metrics: Any, target: float) -> Any:
    """For one evaluation's metrics, or a table of them. The loss counts if there is no accuracy."""
    if "val/accuracy" in metrics:
        return metrics["val/accuracy"] >= target
    return metrics["val/loss"] <= target
