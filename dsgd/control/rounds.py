"""Gossiping until the consensus distance is under a target."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from dsgd.control.checks import LEAST_GAP
from dsgd.problem import Problem
from dsgd.topology import Topology, spectral_gap
from dsgd.training.consensus import mean_distance_sq, mean_row
from dsgd.training.exchange import Exchange
from dsgd.training.gossip import Gossip
from dsgd.training.rows import column_blocks

MAX_WORKERS_TO_LEAP = 128
"""Two dense products cost about a round for every 16 workers."""


@dataclass(frozen=True)
class Settled:
    rounds: int
    distance_sq: float
    """Ξ² after them, or the local estimate of it, which is never lower."""


class ExtraRounds:
    def __init__(self, problem: Problem, exchange: Exchange) -> None:
        experiment, topology = problem.experiment, problem.topology
        self._exchange, self._cap = exchange, experiment.control.max_rounds
        self._local = experiment.control.distance == "local"
        # The local estimate compares weights a whole period apart, from wherever the period is.
        self._stride = topology.period if self._local else 1
        turns = range(self._stride) if self._local else []
        self._gaps = [max(spectral_gap(topology.starting_at(turn)), LEAST_GAP) for turn in turns]
        self.rows_per_check = (
            sum(map(topology.rows_sent, turns))
            if self._local
            else Topology(topology.workers).rows_sent()
        )
        """What one step's readings would send beyond its rounds: a last look, or an average."""
        self._may_leap = (
            experiment.fast_path
            and len(exchange.ranges) == 1
            and not topology.is_average
            and topology.workers <= MAX_WORKERS_TO_LEAP
        )

    def settle(self, rows: Tensor, gossip: Gossip, target: float) -> Settled:
        """Mix until the reading is at most target², or the cap binds."""
        done = 0
        leaps = self._may_leap and rows.shape[1] > len(rows)
        if leaps and (stand_in := _stand_in(rows)) is not None:
            # Rounding moves a reading by less than this. A closer call is read from the weights.
            eps = torch.finfo(rows.dtype).eps
            noise = eps * rows[0].norm() + 2 * math.sqrt(eps / len(rows)) * stand_in.norm()
            doubt = float(noise) / min(self._gaps, default=1)
            forecast = self._repeat(stand_in, copy(gossip), target, self._cap)
            if done := forecast.rounds:
                gossip.mix_repeatedly(rows, done)
            if math.sqrt(forecast.distance_sq) + doubt <= target:
                return forecast
        rest = self._repeat(rows, gossip, target, self._cap - done)
        return Settled(done + rest.rounds, rest.distance_sq)

    def _repeat(self, rows: Tensor, gossip: Gossip, target: float, cap: int) -> Settled:
        readings = (self._local_readings if self._local else self._exact_readings)(rows, gossip)
        rounds, reading = 0, next(readings)
        while target * target < reading < math.inf and rounds + self._stride <= cap:
            rounds, reading = rounds + self._stride, next(readings)
        return Settled(rounds, reading)

    def _exact_readings(self, rows: Tensor, gossip: Gossip) -> Iterator[float]:
        """Ξ² now, and after each further round."""
        mean = mean_row(rows, self._exchange)  # no round moves it
        while True:
            yield mean_distance_sq(rows, mean, self._exchange)
            gossip.mix(rows)

    def _local_readings(self, rows: Tensor, gossip: Gossip) -> Iterator[float]:
        """(Θ / (1 − λ))² ≥ Ξ², with Θ the distance that the next round would move the workers."""
        gap, ahead = self._gaps[gossip.rounds % self._stride], rows.clone()
        while True:
            look = copy(gossip)
            for _ in range(self._stride):
                look.mix(ahead)
            yield mean_distance_sq(ahead, rows, self._exchange) / gap**2
            rows.copy_(ahead)
            gossip.rounds, gossip.bytes = look.rounds, look.bytes


def _stand_in(rows: Tensor) -> Tensor | None:
    """m × m rows with the same distances between them, also after any rounds. None if diverged."""
    gram = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for block in column_blocks(rows):
        differences = rows[:, block] - rows[0, block]
        gram += differences @ differences.T
    if not gram.isfinite().all():
        return None
    values, vectors = torch.linalg.eigh(gram)
    return (vectors * values.clamp(min=0).sqrt()).contiguous()
