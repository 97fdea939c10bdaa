"""Multiplying the workers' rows by the mixing matrix, wherever the workers live."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from dsgd.data.batches import shared_tensor
from dsgd.topology import Topology
from dsgd.training.exchange import Exchange
from dsgd.training.optimizer import Gradient
from dsgd.training.rows import column_blocks


@dataclass(frozen=True)
class Mixing:
    """A round under way. The rows that it started from must not change until it is finished."""

    _finish: Callable[[Tensor], None]

    def finish(self, out: Tensor) -> None:
        """Wait for the neighbours and write P @ rows to `out`, which may be the rows."""
        self._finish(out)


class Gossip:
    """Counts what the workers would send on separate machines, whatever the layout."""

    def __init__(self, topology: Topology, exchange: Exchange, device: torch.device) -> None:
        self.rounds = 0
        self.bytes = 0
        self._topology, self._exchange = topology, exchange
        self._routes = [_Route(matrix, exchange, device) for matrix in topology.matrices]

    def mix(self, rows: Tensor) -> None:
        """rows ← P @ rows."""
        self.start(rows).finish(out=rows)

    def start(self, rows: Tensor) -> Mixing:
        """Send each neighbouring cohort the rows that it has an edge to."""
        if self._topology.is_average:
            return Mixing(lambda out: self.average(rows, out))
        turn = self.rounds % self._topology.period
        self._count(self._topology, turn, rows)
        return self._routes[turn].start(rows)

    def average(self, rows: Tensor, out: Tensor | None = None) -> None:
        """Replace each row by the mean over all workers."""
        self._average(rows, rows if out is None else out)

    def average_gradient(self, gradient: Gradient) -> None:
        """As under DDP, a parameter that any worker used counts as used by all."""
        (users,) = self._average(gradient.rows, gradient.rows, gradient.used.sum(0))
        gradient.used[:] = users > 0

    def _average(self, rows: Tensor, out: Tensor, *riders: Tensor) -> list[Tensor]:
        workers = self._topology.workers
        self._count(Topology(workers), 0, rows)
        total, *others = self._exchange.sum(rows.sum(0), *riders)
        out.copy_(total / workers)
        return others

    def _count(self, topology: Topology, turn: int, rows: Tensor) -> None:
        self.rounds += 1
        self.bytes += topology.rows_sent(turn) * rows.shape[1] * rows.element_size()


class _Route:
    """One cohort's part of one matrix: what it sends, what it awaits, and its weights."""

    def __init__(self, matrix: csr_array, exchange: Exchange, device: torch.device) -> None:
        self._exchange = exchange
        own = exchange.workers
        reads = [np.unique(matrix[part.start : part.stop].indices) for part in exchange.ranges]
        # Peers that need the same rows share one object.
        self._outgoing: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._senders = []
        sources = list(own)
        for peer, theirs in enumerate(exchange.ranges):
            if peer == exchange.rank:
                continue
            if wanted := _within(reads[peer], own):
                self._outgoing[tuple(worker - own.start for worker in wanted)].append(peer)
            if needed := _within(reads[exchange.rank], theirs):
                self._senders.append(peer)
                sources += needed

        # Each sum keeps the order of the workers, so the layout does not change its rounding.
        weights = matrix[own.start : own.stop]
        position = np.zeros(matrix.shape[0], np.int64)
        position[sources] = np.arange(len(sources))
        self._sources = torch.tensor(position[weights.indices], device=device)
        self._offsets = torch.tensor(weights.indptr[:-1], dtype=torch.int64, device=device)
        self._weights = torch.tensor(weights.data, device=device)

    def start(self, rows: Tensor) -> Mixing:
        number = self._exchange.next_number()
        for wanted, peers in self._outgoing.items():
            payload = rows if len(wanted) == len(rows) else rows[list(wanted)]
            self._exchange.transport.send(peers, number, payload.cpu().numpy())
        return Mixing(lambda out: self._finish(rows, number, out))

    def _finish(self, rows: Tensor, number: int, out: Tensor) -> None:
        received = [self._exchange.transport.receive(peer, number) for peer in self._senders]
        parts = [rows, *(shared_tensor(array).to(rows.device) for array in received)]
        weights = self._weights.to(rows.dtype)
        for block in column_blocks(rows):
            # A weighted bag of rows is a sparse matrix product, with a kernel on every platform.
            out[:, block] = functional.embedding_bag(
                self._sources,
                torch.cat([part[:, block] for part in parts]),
                self._offsets,
                mode="sum",
                per_sample_weights=weights,
            )


def _within(workers: np.ndarray, part: range) -> list[int]:
    return workers[slice(*np.searchsorted(workers, [part.start, part.stop]))].tolist()
