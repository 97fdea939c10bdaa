"""Gossiping until the consensus distance is under a target."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

from torch import Tensor

from dsgd.control.checks import LEAST_GAP
from dsgd.control.leap import Leap
from dsgd.memory import parameter_count
from dsgd.problem import Problem
from dsgd.topology import Topology, spectral_gap
from dsgd.training.consensus import mean_distance_sq, mean_row
from dsgd.training.exchange import Exchange
from dsgd.training.gossip import Gossip


@dataclass(frozen=True)
class Settled:
    rounds: int
    distance_sq: float
    """Ξ² after them, or the local estimate of it, which is never lower."""


class ExtraRounds:
    def __init__(self, problem: Problem, exchange: Exchange) -> None:
        experiment, topology = problem.experiment, problem.topology
        self._exchange, self._cap = exchange, experiment.control.max_rounds
        self._local, turns = experiment.control.distance == "local", range(topology.period)
        self._stride, self._gaps = 1, [1.0] * len(turns)
        self.rows_per_check = Topology(topology.workers).rows_sent()
        """What one step's readings would send beyond its rounds: an average, or a last look."""
        if self._local:  # it compares weights a whole period apart, from wherever the period is
            self._stride, self.rows_per_check = len(turns), sum(map(topology.rows_sent, turns))
            self._gaps = [max(spectral_gap(topology.starting_at(t)), LEAST_GAP) for t in turns]
        self._topology, self._leaps = topology, len(exchange.ranges) == 1 and _suits_leaps(problem)

    def settle(self, rows: Tensor, gossip: Gossip, target: float) -> Settled:
        """Mix until the reading is at most target², or the cap binds."""
        done, limit = 0, target * target
        if self._leaps:
            gap = self._gaps[gossip.turn]
            leap = Leap(rows, self._topology.starting_at(gossip.turn).matrices)
            readings = leap.local_readings(gap) if self._local else leap.exact_readings()
            forecast = self._until(readings, limit, self._cap)
            if done := forecast.rounds:
                leap.take()
                gossip.count_rounds(done, rows)
            if leap.at_most(forecast.distance_sq, gap) <= limit:
                return forecast  # otherwise it is a close call, and the rows themselves decide
        readings = (self._local_readings if self._local else self._exact_readings)(rows, gossip)
        rest = self._until(readings, limit, self._cap - done)
        return Settled(done + rest.rounds, rest.distance_sq)

    def _until(self, readings: Iterator[float], limit: float, cap: int) -> Settled:
        rounds, reading = 0, next(readings)
        while limit < reading < math.inf and rounds + self._stride <= cap:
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
        gap, ahead, look = self._gaps[gossip.turn], rows.clone(), copy(gossip)
        while True:
            for _ in range(self._stride):
                look.mix(ahead)
            yield mean_distance_sq(ahead, rows, self._exchange) / gap**2
            rows.copy_(ahead)
            gossip.count_rounds(self._stride, rows)


def _suits_leaps(problem: Problem) -> bool:
    """A leap costs about a round for every 32 workers, and a step needs about 0.1/gap rounds."""
    topology, workers = problem.topology, problem.topology.workers
    if topology.is_average or not problem.experiment.fast_path:
        return False
    wide = parameter_count(problem) >= 2 * workers
    return workers <= 64 or (wide and spectral_gap(topology) * workers <= 4)
