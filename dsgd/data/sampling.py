"""The three sampling orders of Ma & Zhou 2020, as endless streams over each worker's shard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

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
            by_size[len(own).bit_length()].append((row, worker, own))
        self._groups = []
        for members in by_size.values():
            rows, workers, examples = zip(*members, strict=True)
            self._groups.append((np.array(rows), _Streams(np.array(workers), examples, experiment)))

    def batch(self, step: int) -> Indices:
        """[workers, batch_size] indices into the training set."""
        indices = np.empty(self._shape, np.int64)
        positions = step * self._shape[1] + np.arange(self._shape[1])
        for rows, streams in self._groups:
            indices[rows] = streams.at(positions)
        return indices


def first_draws(examples: Indices, worker: int, pieces: Indices, experiment: Experiment) -> Indices:
    """Where in a worker's stream each of these examples first comes, or else where the run ends."""
    stream = _Streams(np.array([worker]), [pieces], experiment)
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
    """The streams of workers with shards of like size, which are padded and drawn together."""

    def __init__(self, workers: Indices, pieces: Sequence[Indices], experiment: Experiment) -> None:
        self._workers, self._seed, data = workers[:, None], experiment.seed, experiment.data
        self._scheme, self._width = data.sampling, pieces[0][0].size
        self._examples = np.concatenate(pieces).ravel()
        self._count = np.array([[len(own)] for own in pieces])
        """Pieces of each worker. This and the like are columns."""
        self._first = self._count.cumsum(0) - self._count
        self._epoch = self._count - data.drop_last * (self._count % experiment.batch_size)
        self._reshuffled = data.reshuffled_epochs * self._epoch
        self._last_reshuffled = int(self._reshuffled.max())
        self._shuffled = np.zeros((len(workers), 0), np.int64)
        """The pieces that each worker takes from turn `_start` until turn `_stop`."""
        self._start, self._stop = np.zeros_like(self._count), np.zeros_like(self._count)

    def at(self, positions: Indices) -> Indices:
        """[workers, positions] examples. The positions ascend."""
        turns, offsets = np.divmod(positions, self._width)
        drawn = self._drawn(turns)
        if turns[0] < self._last_reshuffled:
            drawn = np.where(turns < self._reshuffled, self._reshuffle(turns), drawn)
        pieces = self._first + drawn
        return self._examples.take(pieces if self._width == 1 else pieces * self._width + offsets)

    def _drawn(self, turns: Indices) -> Indices:
        """The piece that each worker takes at each turn."""
        if self._scheme == "reshuffle":
            return self._reshuffle(turns)
        if self._scheme == "incremental":
            return turns % self._epoch
        workers = self._workers * (self._scheme == "random")
        bits = hashed(self._seed, Purpose.BATCHES, workers, turns)
        return (bits % self._count.astype(np.uint64)).astype(np.int64)

    def _reshuffle(self, turns: Indices) -> Indices:
        first, last = int(turns[0]), int(turns[-1])
        if (stale := (first < self._start) | (last >= self._stop)).any():
            self._shuffle(np.flatnonzero(stale), first, last)
        rows = np.arange(len(self._start))[:, None] * self._shuffled.shape[1]
        return self._shuffled.take(rows - self._start + turns)

    def _shuffle(self, rows: Indices, first: int, last: int) -> None:
        count, epoch = self._count[rows], self._epoch[rows]
        slots = np.arange(count.max())
        # Small shards are shuffled several epochs ahead, to spread the cost of a call.
        span = int((last // epoch - first // epoch).max()) + 1 + 512 // len(slots)
        epochs = first // epoch + np.arange(span)
        bits = hashed(
            self._seed, Purpose.BATCHES, self._workers[rows, None], epochs[..., None], slots
        )
        order = np.where(slots < count[..., None], bits, ~np.uint64(0)).argsort(axis=2)
        if (lacking := span * len(slots) - self._shuffled.shape[1]) > 0:
            self._shuffled = np.pad(self._shuffled, ((0, 0), (0, lacking)))
        packed = np.empty((len(rows), self._shuffled.shape[1]), np.int64)
        used = np.broadcast_to(slots < epoch[..., None], order.shape)
        packed[np.arange(packed.shape[1]) < span * epoch] = order[used]
        self._shuffled[rows] = packed
        self._start[rows], self._stop[rows] = epochs[:, :1] * epoch, (epochs[:, -1:] + 1) * epoch
