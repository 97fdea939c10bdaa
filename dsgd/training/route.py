"""One cohort's part of one mixing matrix: what it sends, what it awaits, and its weighted sums."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from dsgd.copies import SideCopies, to_device
from dsgd.data.examples import shared_tensor
from dsgd.training.exchange import Exchange
from dsgd.training.rows import MAX_SCRATCH_BYTES, column_blocks

Blocks = Iterator[tuple[slice, Tensor]]
"""A matrix, some columns at a time."""


class Route:
    def __init__(
        self, matrix: csr_array, exchange: Exchange, device: torch.device, side: SideCopies | None
    ) -> None:
        self.matrix, self._exchange, self._device, self._side = matrix, exchange, device, side
        own = exchange.workers
        reads = [np.unique(matrix[part.start : part.stop].indices) for part in exchange.ranges]
        # Peers that need the same rows share one object.
        self._outgoing: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._senders = []
        self.sources = [list(own)]
        """The workers whose rows are read: this cohort's, then each sending cohort's."""
        for peer, theirs in enumerate(exchange.ranges):
            if peer == exchange.rank:
                continue
            if wanted := _within(reads[peer], own):
                self._outgoing[tuple(worker - own.start for worker in wanted)].append(peer)
            if needed := _within(reads[exchange.rank], theirs):
                self._senders.append(peer)
                self.sources.append(needed)

        # Each sum keeps the order of the workers, so the layout does not change its rounding.
        starts, sources = matrix.indptr[own.start : own.stop + 1], np.concatenate(self.sources)
        self._entries = slice(starts[0], starts[-1])
        position = np.zeros(matrix.shape[0], np.int64)
        position[sources] = np.arange(len(sources))
        self._positions = torch.tensor(position[matrix.indices[self._entries]], device=device)
        self._offsets = torch.tensor(starts[:-1] - starts[0], dtype=torch.int64, device=device)
        self.weights = self.weights_in(matrix)

    def weights_in(self, matrix: csr_array) -> Tensor:
        """This cohort's entries of a matrix that stores the same positions as the route's."""
        return to_device(torch.tensor(matrix.data[self._entries]), self._device)

    def send(self, tensors: Sequence[Tensor]) -> Callable[[], list[Sequence[Tensor]]]:
        """One message for each peer. What is returned waits, and gives the tensors of `sources`."""
        exchange, side = self._exchange, self._side
        number, downloads = exchange.next_number(), []
        for wanted, peers in self._outgoing.items():
            parts = [self._picked(rows, wanted) for rows in tensors]
            if side:  # sent once the step's kernels are queued, so that they run meanwhile
                downloads.append((peers, side.start_download(parts)))
            else:
                exchange.transport.send(peers, number, [part.cpu().numpy() for part in parts])

        def receive() -> list[Sequence[Tensor]]:
            for peers, arrays in downloads:
                exchange.transport.send(peers, number, arrays())
            upload: Any = side.upload if side else partial(Tensor.to, device=self._device)
            messages = (exchange.transport.receive(peer, number) for peer in self._senders)
            theirs = ([upload(shared_tensor(a)) for a in arrays] for arrays in messages)
            return [tensors, *theirs]

        return receive

    def product(self, parts: Sequence[Tensor], weights: Tensor) -> Blocks:
        """P @ rows, from the rows of `sources`."""
        rows, weights = parts[0], weights.to(parts[0].dtype)
        # Blocks bound the scratch memory, at the price of gathering each one first.
        if len(parts) == 1 and rows.nbytes <= MAX_SCRATCH_BYTES:
            yield slice(None), self._sums(rows, weights)
            return
        for block in column_blocks(rows):
            yield block, self._sums(torch.cat([part[:, block] for part in parts]), weights)

    def pull(self, parts: Sequence[Tensor], weights: Tensor) -> Blocks:
        """P @ rows − rows, for a P whose rows sum to 1.

        It is taken between offsets from one worker. The rounding of whole weights would not cancel
        over the workers, and an algorithm that adds up its pulls would drift ever faster.
        """
        rows, weights = parts[0], weights.to(parts[0].dtype)
        for block in column_blocks(rows):
            offsets = torch.cat([part[:, block] for part in parts]).sub_(rows[0, block])
            yield block, self._sums(offsets, weights).sub_(offsets[: len(rows)])

    def _picked(self, rows: Tensor, wanted: tuple[int, ...]) -> Tensor:
        if len(wanted) == len(rows):
            return rows
        return rows.index_select(0, to_device(torch.tensor(wanted), rows.device))

    def _sums(self, sources: Tensor, weights: Tensor) -> Tensor:
        # A weighted bag of rows is a sparse matrix product, with a kernel on every platform.
        return functional.embedding_bag(
            self._positions, sources, self._offsets, mode="sum", per_sample_weights=weights
        )


def _within(workers: np.ndarray, part: range) -> list[int]:
    return workers[slice(*np.searchsorted(workers, [part.start, part.stop]))].tolist()
