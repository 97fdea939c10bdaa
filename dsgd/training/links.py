"""Single rounds of gossip, wherever the workers live, and the count of what they send."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from scipy.sparse import csr_array
from torch import Tensor

from dsgd.compression import Codec
from dsgd.copies import SideCopies
from dsgd.randomness import Purpose, hashed
from dsgd.settings import Experiment
from dsgd.topology import Topology
from dsgd.traffic import Traffic
from dsgd.training import faults
from dsgd.training.consensus import mean_row
from dsgd.training.exchange import Exchange
from dsgd.training.optimizer import Update
from dsgd.training.route import Route
from dsgd.training.rows import column_blocks


@dataclass(frozen=True)
class Mixing:
    """A round under way. The rows that it started from must not change until it is finished."""

    _blocks: Callable[[], Iterable[tuple[slice, Tensor]]]
    """Gives P @ rows, some columns at a time."""

    @classmethod
    def giving(cls, result: Callable[[], Tensor]) -> "Mixing":
        return cls(lambda: [(slice(None), result())])

    def finish(self, out: Tensor, minus: Update | None = None) -> None:
        """Wait for the neighbours and write P @ rows to `out`, which may be the rows.

        Subtracting an update here, while each block is in the cache, saves a pass over memory.
        """
        for columns, mixed in self._blocks():
            if minus is None:
                out[:, columns] = mixed
            else:
                torch.sub(mixed, minus.direction[:, columns], alpha=minus.lr, out=out[:, columns])


class Links:
    """Counts what the workers would send on separate machines, whatever the layout."""

    def __init__(
        self, topology: Topology, exchange: Exchange, device: torch.device, experiment: Experiment
    ) -> None:
        self.traffic, self.workers = Traffic(), exchange.workers
        self._topology, self._exchange, self._device = topology, exchange, device
        self._experiment, self._has_faults = experiment, bool(experiment.faults.active)
        overlaps = experiment.gpu_fast_path and device.type == "cuda"
        self._side = SideCopies(device) if overlaps else None
        self._routes: dict[int, tuple[Route, Traffic]] = {}
        self.always_averages = topology.is_average and not self._has_faults
        """The complete graph mixes by a mean, unless its single links matter."""
        self.begin(0)

    def begin(self, step: int, turn: int = 0, absent: faults.Mask | None = None) -> None:
        """A round's matrix and draws depend on its place in its step, not on earlier steps."""
        self._step, self._first_turn, self._number, self.absent = step, turn, 0, absent

    @property
    def turn(self) -> int:
        """Which matrix of the period the next round uses."""
        return (self._first_turn + self._number) % self._topology.period

    def mix(self, *tensors: Tensor) -> None:
        """rows ← P @ rows for each tensor, in one round."""
        if self.always_averages:
            self.average(*tensors)
            return
        route, weights = self._next_round(tensors)
        for rows, *theirs in zip(*route.send(tensors)(), strict=True):
            Mixing(partial(route.product, [rows, *theirs], weights)).finish(out=rows)

    def start(self, rows: Tensor) -> Mixing:
        """Send each neighbouring cohort the rows that it has an edge to."""
        if self.always_averages:
            return Mixing.giving(lambda: self.means(rows)[0])
        route, weights = self._next_round([rows])
        receive = route.send([rows])
        return Mixing(lambda: route.product([part for (part,) in receive()], weights))

    def pull(self, rows: Tensor, out: Tensor) -> None:
        """out ← P @ rows − rows."""
        if self.always_averages:
            self.pull_to_mean(rows, out)
            return
        route, weights = self._next_round([rows])
        parts = [part for (part,) in route.send([rows])()]
        Mixing(partial(route.pull, parts, weights)).finish(out)

    def add_compressed_pull(self, rows: Tensor, codec: Codec, to: Tensor) -> None:
        """Replace the rows by what compressed messages keep of them, and add their pull."""
        seeds = partial(
            hashed, self._experiment.seed, Purpose.COMPRESSION, self._step, self._number
        )
        own = seeds(self.workers)
        message = codec.encode(rows, own)
        route, weights = self._next_round(message)
        receive = route.send(message)
        parts = [codec.decode(message, own, out=rows)]
        for workers, theirs in zip(route.sources[1:], receive()[1:], strict=True):
            out = rows.new_empty(len(workers), rows.shape[1])
            parts.append(codec.decode(theirs, seeds(workers), out))
        for columns, pull in route.pull(parts, weights):
            to[:, columns] += pull

    def average(self, *tensors: Tensor) -> None:
        """Replace each row by the mean over all workers."""
        for rows, mean in zip(tensors, self.means(*tensors), strict=True):
            rows[:] = mean

    def pull_to_mean(self, rows: Tensor, out: Tensor) -> None:
        self.count_average(rows)
        mean = mean_row(rows, self._exchange)
        for block in column_blocks(rows):
            out[:, block] = mean[block] - rows[:, block]

    def means(self, *tensors: Tensor, uncounted: Sequence[Tensor] = ()) -> list[Tensor]:
        self.count_average(*tensors)
        totals = self._exchange.sum(*(part.sum(0) for part in (*tensors, *uncounted)))
        return [total / self._topology.workers for total in totals]

    def count_rounds(self, rounds: int, rows: Tensor) -> None:
        """Count rounds that were made some other way."""
        for _ in range(rounds):
            if self.always_averages:
                self.count_average(rows)
            else:
                self._next_round([rows])

    def count_average(self, *tensors: Tensor) -> None:
        self._count(Traffic.of_average(self._topology.workers), tensors)

    def count_wait(self, waited: Traffic, size: int) -> None:
        """Count the time of messages that are not gossip."""
        self.traffic = self.traffic.plus(waited._replace(rounds=0, bytes=0), size)

    def _next_round(self, tensors: Sequence[Tensor]) -> tuple[Route, Tensor]:
        route, load = self._route(self.turn)
        weights = route.weights
        if self._has_faults:
            when = self._step, self._number
            matrix = faults.thinned(route.matrix, self._experiment, *when, self.absent)
            weights, load = route.weights_in(matrix), Traffic.of_round(matrix)
        self._count(load, tensors)
        self._number += 1
        return route, weights

    def _route(self, turn: int) -> tuple[Route, Traffic]:
        if turn not in self._routes:
            topology = self._topology
            matrix = csr_array(topology.dense()) if topology.is_average else topology.matrices[turn]
            if self._has_faults:
                matrix = faults.with_diagonal(matrix)
            route = Route(matrix, self._exchange, self._device, self._side)
            self._routes[turn] = route, Traffic.of_round(matrix)
        return self._routes[turn]

    def _count(self, load: Traffic, tensors: Sequence[Tensor]) -> None:
        self.traffic = self.traffic.plus(load, sum(rows.nbytes // len(rows) for rows in tensors))
