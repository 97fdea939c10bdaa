"""The three sampling orders of Ma & Zhou 2020, as endless streams over each worker's shard."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsgd.randomness import Purpose, hashed

Indices = NDArray[np.int64]


class Sampler:
    """Batch t is positions [tB, (t + 1)B) of a worker's stream, so it has no state to save."""

    def __init__(
        self, shards: Mapping[int, Indices], scheme: str, batch_size: int, seed: int
    ) -> None:
        """`shards` maps the number of each worker to its examples."""
        self._shape = len(shards), batch_size
        by_size = defaultdict(list)
        for row, (worker, shard) in enumerate(shards.items()):
            by_size[len(shard)].append((row, worker, shard))
        self._groups = []
        for members in by_size.values():
            rows, workers, examples = map(np.array, zip(*members, strict=True))
            self._groups.append((rows, _Streams(workers, examples, scheme, seed)))

    def batch(self, step: int) -> Indices:
        """[workers, batch_size] indices into the training set."""
        indices = np.empty(self._shape, np.int64)
        positions = step * self._shape[1] + np.arange(self._shape[1])
        for rows, streams in self._groups:
            indices[rows] = streams.at(positions)
        return indices


def first_draws(
    examples: Indices, worker: int, shard: Indices, scheme: str, seed: int, limit: int
) -> Indices:
    """Where in a worker's stream each of these examples first comes, or `limit` if not before."""
    stream = _Streams(np.array([worker]), shard[None], scheme, seed)
    found, stride = np.full(len(examples), limit), max(len(shard), 4096)
    for start in range(0, limit, stride):
        drawn = stream.at(np.arange(start, min(start + stride, limit)))[0]
        seen, offsets = np.unique(drawn, return_index=True)
        new = (found == limit) & np.isin(examples, seen)
        found[new] = start + offsets[np.searchsorted(seen, examples[new])]
        if (found < limit).all():
            break
    return found


class _Streams:
    """The streams of workers with shards of one size, which are drawn together."""

    def __init__(self, workers: Indices, shards: Indices, scheme: str, seed: int) -> None:
        self._workers, self._shards, self._scheme, self._seed = workers, shards, scheme, seed
        self._size = shards.shape[1]
        self._epochs = range(0)
        self._shuffled = shards[:, :0]

    def at(self, positions: Indices) -> Indices:
        if self._scheme == "incremental":
            return self._shards[:, positions % self._size]
        if self._scheme == "random":
            bits = hashed(self._seed, Purpose.BATCHES, self._workers[:, None], positions)
            return np.take_along_axis(self._shards, (bits % self._size).astype(np.int64), axis=1)
        first, last = int(positions[0]) // self._size, int(positions[-1]) // self._size
        if first not in self._epochs or last not in self._epochs:
            # Small shards are shuffled several epochs ahead, to spread the cost of a call.
            self._shuffle(range(first, last + 1 + 512 // self._size))
        return self._shuffled[:, positions - self._epochs.start * self._size]

    def _shuffle(self, epochs: range) -> None:
        counters = np.ix_(self._workers, np.array(epochs), np.arange(self._size))
        order = hashed(self._seed, Purpose.BATCHES, *counters).argsort(axis=2)
        self._shuffled = np.take_along_axis(self._shards, order.reshape(len(order), -1), axis=1)
        self._epochs = epochs
