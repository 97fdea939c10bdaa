"""The extremes over every step of a run that Corollary 5 needs."""

import math
from dataclasses import dataclass


@dataclass
class Extremes:
    t_gamma: int
    """The last step before control; the last of the run if there is none."""
    gradient_norm: float = 0.0
    """The largest of any worker's batch."""
    peak_sq: float = 0.0
    """The largest Ξ²."""
    least_sq_before: float = math.inf
    """The smallest Ξ² at steps 1 to t_Γ."""
    peak_sq_after: float = 0.0
    gamma_sq: float = 0.0
    """The largest target, squared."""

    def observe(self, step: int, distance_sq: float, gradient_norm: float, gamma: float) -> None:
        self.gradient_norm = max(self.gradient_norm, gradient_norm)
        self.peak_sq = max(self.peak_sq, distance_sq)
        self.gamma_sq = max(self.gamma_sq, gamma * gamma)
        if step <= self.t_gamma:
            self.least_sq_before = min(self.least_sq_before, distance_sq)
        else:
            self.peak_sq_after = max(self.peak_sq_after, distance_sq)
