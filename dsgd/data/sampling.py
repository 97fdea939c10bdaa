"""The three sampling orders of Ma & Zhou 2020, as endless streams over each worker's shard."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsgd.randomness import Purpose, hashed
from dsgd.settings import Experiment

Indices = NDArray[np.int64]


class Sampler:
    """Batch t is positions [tB, (t + 1)B) of a worker's stream, so it has no state to save."""

    def __init__(self, pieces: Mapping[int, Indices], experiment: Experiment) -> None:
        """`pieces` maps the number of each worker to its examples, or to its fixed batches."""
        self._shape = len(pieces), experiment.batch_size
        by_size = defaultdict(list)
        for row, (worker, own) in enumerate(pieces.items()):
            by_size[len(own)].append((row, worker, own))
        self._groups = []
        for members in by_size.values():
            rows, workers, examples = map(np.array, zip(*members, strict=True))
            self._groups.append((rows, _Streams(workers, examples, experiment)))

    def batch(self, step: int) -> Indices:
        """[workers, batch_size] indices into the training set."""
        indices = np.empty(self._shape, np.int64)
        positions = step * self._shape[1] + np.arange(self._shape[1])
        for rows, streams in self._groups:
            indices[rows] = streams.at(positions)
        return indices


def first_draws(examples: Indices, worker: int, pieces: Indices, experiment: Experiment) -> Indices:
    """Where in a worker's stream each of these examples first comes, or else where the run ends."""
    stream = _Streams(np.array([worker]), pieces[None], experiment)
    limit = experiment.steps * experiment.batch_size
    found, stride = np.full(len(examples), limit), max(pieces.size, 4096)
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

    def __init__(self, workers: Indices, pieces: Indices, experiment: Experiment) -> None:
        self._workers, self._seed, data = workers, experiment.seed, experiment.data
        self._pieces, self._scheme = pieces.reshape(*pieces.shape[:2], -1), data.sampling
        self._count, self._width = self._pieces.shape[1:]
        self._epoch = self._count - data.drop_last * (self._count % experiment.batch_size)
        """In pieces."""
        self._reshuffled = data.reshuffled_epochs * self._epoch
        self._epochs, self._shuffled = range(0), np.zeros((len(workers), 0), np.int64)

    def at(self, positions: Indices) -> Indices:
        """[workers, positions] examples. The positions ascend."""
        turns, offsets = np.divmod(positions, self._width)
        early = np.searchsorted(turns, self._reshuffled)
        stretches = ("reshuffle", turns[:early]), (self._scheme, turns[early:])
        drawn = np.hstack([self._drawn(scheme, own) for scheme, own in stretches if len(own)])
        return self._pieces[np.arange(len(drawn))[:, None], drawn, offsets]

    def _drawn(self, scheme: str, turns: Indices) -> Indices:
        """The piece that each worker takes at each turn."""
        if scheme == "incremental":
            return np.broadcast_to(turns % self._epoch, (len(self._workers), len(turns)))
        if scheme != "reshuffle":
            workers = self._workers * (scheme == "random")
            bits = hashed(self._seed, Purpose.BATCHES, workers[:, None], turns)
            return (bits % self._count).astype(np.int64)
        first, last = int(turns[0]) // self._epoch, int(turns[-1]) // self._epoch
        if first not in self._epochs or last not in self._epochs:
            # Small shards are shuffled several epochs ahead, to spread the cost of a call.
            self._shuffle(range(first, last + 1 + 512 // self._count))
        return self._shuffled[:, turns - self._epochs.start * self._epoch]

    def _shuffle(self, epochs: range) -> None:
        counters = np.ix_(self._workers, np.array(epochs), np.arange(self._count))
        order = hashed(self._seed, Purpose.BATCHES, *counters).argsort(axis=2)
        self._shuffled, self._epochs = order[..., : self._epoch].reshape(len(order), -1), epochs
