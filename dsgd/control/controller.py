"""Which steps are controlled, and to what target."""

import math
from dataclasses import dataclass

import torch

from dsgd.control.rounds import ExtraRounds
from dsgd.problem import Problem
from dsgd.training.cohort import Cohort
from dsgd.training.consensus import consensus_distance_sq
from dsgd.training.exchange import Exchange
from dsgd.training.links import Links
from dsgd.training.stepper import take_step

DECAY = 0.95
"""Of the moving average of gradient norms."""


@dataclass(frozen=True)
class ControlledStep:
    """A row of `control.csv`."""

    step: int
    gamma: float
    distance_sq: float
    rounds: int
    capped: int
    """1 if the rounds ended above the target."""


@dataclass
class Tally:
    """Totals so far."""

    rounds: int = 0
    capped: int = 0
    check_bytes: int = 0


class Controller:
    def __init__(self, problem: Problem, cohort: Cohort, links: Links, exchange: Exchange) -> None:
        experiment = self._experiment = problem.experiment
        settings = self._settings = experiment.control
        self._problem, self._cohort, self._links, self._exchange = problem, cohort, links, exchange
        self._window = settings.window(experiment.steps)
        self._rounds = ExtraRounds(problem, exchange) if self._window else None
        gamma, phases = settings.gamma, experiment.optimizer.phases
        self.targets = gamma if isinstance(gamma, tuple) else (gamma,) * phases
        """One for each phase, unless the target is adaptive. A pilot run may set them."""
        self.tally = Tally()

    def step(self) -> ControlledStep | None:
        """An ordinary step, and whatever control adds to it."""
        cohort, links = self._cohort, self._links
        inside = cohort.step + 1 in self._window
        averages = not inside and self._settings.outside == "average"
        take_step(self._problem, cohort, links, averages)
        if self._settings.is_adaptive and cohort.step + 1 < self._window.stop:
            norms = cohort.direction_norms.double()[:, None]
            self._average_norms().lerp_(norms, 1 - DECAY if cohort.step else 1.0)
        if inside and self._settings.rounds is not None:
            return self._fixed_rounds(self._settings.rounds)
        if not (inside and self._rounds) or (target := self._target()) is None:
            return None

        settled = self._rounds.settle(cohort.weights, cohort.scratch(), links, target)
        capped = int(target * target < settled.distance_sq < math.inf)
        self.tally.rounds += settled.rounds
        self.tally.capped += capped
        self.tally.check_bytes += self._rounds.check.bytes * cohort.weights[0].nbytes
        links.count_wait(self._rounds.check, cohort.weights[0].nbytes)
        links.count_wait(self._rounds.readings(settled), 0)
        return ControlledStep(cohort.step + 1, target, settled.distance_sq, settled.rounds, capped)

    def _fixed_rounds(self, rounds: int) -> ControlledStep:
        """With no target, Γ is the distance that they reach."""
        weights = self._cohort.weights
        for _ in range(rounds):
            self._links.mix(weights)
        self.tally.rounds += rounds
        distance_sq = consensus_distance_sq(weights, self._exchange)
        return ControlledStep(self._cohort.step + 1, math.sqrt(distance_sq), distance_sq, rounds, 0)

    def _average_norms(self) -> torch.Tensor:
        return self._cohort.state("control/average_norm", 1, torch.float64)

    def _target(self) -> float | None:
        experiment, cohort = self._experiment, self._cohort
        if not self._settings.is_adaptive:
            return self.targets[experiment.optimizer.phase_at(cohort.step, experiment.steps)]
        total = self._exchange.total(float(self._average_norms().sum()))
        return self._settings.scale * cohort.lr * total / experiment.workers
