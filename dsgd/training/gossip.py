"""Multiplying the workers' rows by the mixing matrix, wherever the workers live."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from dsgd.data.batches import shared_tensor
from dsgd.topology import Topology
from dsgd.training.exchange import Exchange
from dsgd.training.optimizer import Gradient, Update
from dsgd.training.rows import MAX_SCRATCH_BYTES, column_blocks


@dataclass(frozen=True)
class Mixing:
    """A round under way. The rows that it started from must not change until it is finished."""

    _blocks: Callable[[], Iterable[tuple[slice, Tensor]]]
    """Gives P @ rows, some columns at a time."""

    def finish(self, out: Tensor, minus: Update | None = None) -> None:
        """Wait for the neighbours and write P @ rows to `out`, which may be the rows.

        Subtracting an update here, while each block is in the cache, saves a pass over memory.
        """
        for columns, mixed in self._blocks():
            if minus is None:
                out[:, columns] = mixed
            else:
                torch.sub(mixed, minus.direction[:, columns], alpha=minus.lr, out=out[:, columns])


class Gossip:
    """Counts what the workers would send on separate machines, whatever the layout."""

    def __init__(self, topology: Topology, exchange: Exchange, device: torch.device) -> None:
        self.rounds = 0
        self.bytes = 0
        self._topology, self._exchange = topology, exchange
        self._rows_sent = [topology.rows_sent(turn) for turn in range(topology.period)]
        self._routes = [_Route(matrix, exchange, device) for matrix in topology.matrices]
        self._held: Tensor | None = None

    @property
    def turn(self) -> int:
        """Which matrix of the period the next round uses."""
        return self.rounds % self._topology.period

    def mix(self, rows: Tensor) -> None:
        """rows ← P @ rows."""
        self.start(rows).finish(out=rows)

    def start(self, rows: Tensor) -> Mixing:
        """Send each neighbouring cohort the rows that it has an edge to."""
        if rows is self._held:
            return Mixing(lambda: [(slice(None), rows)])
        if self._topology.is_average:
            return Mixing(lambda: [(slice(None), self._mean(rows)[0])])
        route = self._routes[self.turn]
        self.count_rounds(1, rows)
        return route.start(rows)

    def average(self, rows: Tensor) -> None:
        """Replace each row by the mean over all workers."""
        rows[:] = self._mean(rows)[0]

    @contextmanager
    def replaced_by_average(self, rows: Tensor) -> Iterator[None]:
        """Average these rows at the end. Mixing them meanwhile would not move that average."""
        self._held = rows
        try:
            yield
        finally:
            self._held = None
        self.average(rows)

    def count_rounds(self, rounds: int, rows: Tensor) -> None:
        """Count rounds that were made some other way."""
        for _ in range(rounds):
            self._count(self._rows_sent[self.turn], rows)

    def average_gradient(self, gradient: Gradient) -> None:
        """As under DDP, a parameter that any worker used counts as used by all."""
        gradient.rows[:], users = self._mean(gradient.rows, gradient.used)
        gradient.used[:] = users > 0

    def _mean(self, rows: Tensor, *uncounted: Tensor) -> list[Tensor]:
        workers = self._topology.workers
        self._count(Topology(workers).rows_sent(), rows)
        totals = self._exchange.sum(*(part.sum(0) for part in (rows, *uncounted)))
        return [total / workers for total in totals]

    def _count(self, sent: int, rows: Tensor) -> None:
        self.rounds += 1
        self.bytes += sent * rows.shape[1] * rows.element_size()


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
        return Mixing(lambda: self._mixed(rows, number))

    def _mixed(self, rows: Tensor, number: int) -> Iterator[tuple[slice, Tensor]]:
        received = [self._exchange.transport.receive(peer, number) for peer in self._senders]
        parts = [rows, *(shared_tensor(array).to(rows.device) for array in received)]
        weights = self._weights.to(rows.dtype)
        # Blocks bound the scratch memory, at the price of gathering each one first.
        whole = not received and rows.nbytes <= MAX_SCRATCH_BYTES
        for block in [slice(None)] if whole else column_blocks(rows):
            sources = rows if whole else torch.cat([part[:, block] for part in parts])
            # A weighted bag of rows is a sparse matrix product, with a kernel on every platform.
            mixed = functional.embedding_bag(
                self._sources, sources, self._offsets, mode="sum", per_sample_weights=weights
            )
            yield block, mixed


def _within(workers: np.ndarray, part: range) -> list[int]:
    return workers[slice(*np.searchsorted(workers, [part.start, part.stop]))].tolist()
