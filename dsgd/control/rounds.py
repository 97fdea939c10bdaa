"""Gossiping until the consensus distance is under a target."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from dsgd.control.checks import LEAST_GAP
from dsgd.control.leap import Leap
from dsgd.memory import parameter_count
from dsgd.problem import Problem
from dsgd.topology import spectral_gap
from dsgd.traffic import Traffic
from dsgd.training.consensus import consensus_distance_sq, mean_distance_sq, mean_row
from dsgd.training.exchange import Exchange
from dsgd.training.links import Links

SUM_ROUNDING = 16
"""The error of a reading, as a multiple of the precision."""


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
        self.check = self._average = Traffic.of_average(topology.workers)
        """What one step's readings would send beyond its rounds: an average, or a last look."""
        if self._local:  # it compares weights a whole period apart, from wherever the period is
            self._stride = len(turns)
            if not topology.is_average:
                self.check = Traffic()
                for matrix in topology.matrices:
                    self.check = self.check.plus(Traffic.of_round(matrix), 1)
            self._gaps = [max(spectral_gap(topology.starting_at(t)), LEAST_GAP) for t in turns]
        self._topology, self._leaps = topology, len(exchange.ranges) == 1 and _suits_leaps(problem)

    def settle(self, rows: Tensor, scratch: Tensor, links: Links, target: float) -> Settled:
        """Mix until the reading is at most target², the cap binds, or only rounding is left."""
        exchange, eps = self._exchange, torch.finfo(rows.dtype).eps
        # Storing the mixed weights moves them by less than this, so aim that far inside.
        rounding = eps * exchange.total(float(rows[0].norm())) / len(exchange.ranges)
        inside = target * (1 - SUM_ROUNDING * eps) - rounding
        limit = max(inside, rounding) * max(inside, rounding)
        settled, certain = Settled(0, math.nan), False
        if self._leaps:
            settled, doubt = self._leap(rows, links, limit)
            certain = settled.distance_sq + doubt <= limit
        if not certain:
            rest = self._mix(rows, scratch, links, limit, self._cap - settled.rounds)
            settled = Settled(settled.rounds + rest.rounds, rest.distance_sq)
        if inside < rounding or limit < settled.distance_sq <= target * target:  # too close to say
            return Settled(settled.rounds, consensus_distance_sq(rows, exchange))
        return settled

    def readings(self, settled: Settled) -> Traffic:
        """Each reading is a sum of one number over all workers."""
        return Traffic(hops=self._average.hops * (1 + settled.rounds // self._stride))

    def _leap(self, rows: Tensor, links: Links, limit: float) -> tuple[Settled, float]:
        """Also returns how far off the forecast reading could be."""
        gap, leap = self._gaps[links.turn], Leap(rows, self._topology.starting_at(links.turn))
        readings = leap.local_readings(gap) if self._local else leap.exact_readings()
        forecast = self._until(readings, limit, self._cap)
        if forecast.rounds:
            leap.take()
            links.count_rounds(forecast.rounds, rows)
        return forecast, leap.doubt / gap**2

    def _mix(self, rows: Tensor, offsets: Tensor, links: Links, limit: float, cap: int) -> Settled:
        """Round by round, on offsets from the mean: rounding would make whole weights drift."""
        mean = mean_row(rows, self._exchange).to(rows.dtype)
        torch.sub(rows, mean, out=offsets)
        readings = (self._local_readings if self._local else self._exact_readings)(offsets, links)
        settled = self._until(readings, limit, cap)
        if settled.rounds:
            torch.add(offsets, mean, out=rows)
        return settled

    def _until(self, readings: Iterator[float], limit: float, cap: int) -> Settled:
        rounds, reading = 0, next(readings)
        while limit < reading < math.inf and rounds + self._stride <= cap:
            rounds, reading = rounds + self._stride, next(readings)
        return Settled(rounds, reading)

    def _exact_readings(self, offsets: Tensor, links: Links) -> Iterator[float]:
        """Ξ² now, and after each further round."""
        origin = torch.zeros_like(offsets[0])
        while True:
            yield mean_distance_sq(offsets, origin, self._exchange)
            links.mix(offsets)

    def _local_readings(self, offsets: Tensor, links: Links) -> Iterator[float]:
        """(Θ / (1 − λ))² ≥ Ξ², with Θ the distance that the next round would move the workers."""
        gap, ahead, look = self._gaps[links.turn], offsets.clone(), copy(links)
        while True:
            for _ in range(self._stride):
                look.mix(ahead)
            yield mean_distance_sq(ahead, offsets, self._exchange) / gap**2
            offsets.copy_(ahead)
            links.count_rounds(self._stride, offsets)


def _suits_leaps(problem: Problem) -> bool:
    """A leap costs about a round for every 32 workers, and a step needs about 0.1/gap rounds."""
    topology, workers = problem.topology, problem.topology.workers
    if topology.is_average or problem.experiment.faults.active or not problem.experiment.fast_path:
        return False
    wide = parameter_count(problem) >= 2 * workers
    return workers <= 64 or (wide and spectral_gap(topology) * workers <= 4)
