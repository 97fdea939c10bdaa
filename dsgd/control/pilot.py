"""Targets relative to the peaks of a run without extra rounds."""

import math
from bisect import bisect_right

from dsgd.settings import Experiment


def pilot_steps(experiment: Experiment) -> int:
    """Up to the end of the last phase that is controlled. 0 if no pilot is needed."""
    steps, window = experiment.steps, experiment.control.window(experiment.steps)
    if experiment.control.peak_fraction is None or not window:
        return 0

    def phase(step: int) -> int:
        return experiment.optimizer.phase_at(step, steps)

    return bisect_right(range(steps), phase(window[-1] - 1), key=phase)


class Peaks:
    """Each phase's largest consensus distance."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.squares = [0.0] * experiment.optimizer.phases
        self.diverged = False

    def observe(self, state: int, distance_sq: float) -> None:
        if not math.isfinite(distance_sq):
            self.diverged, distance_sq = True, math.inf
        phase = self._experiment.optimizer.phase_at(state - 1, self._experiment.steps)
        self.squares[phase] = max(self.squares[phase], distance_sq)

    def targets(self) -> tuple[float | None, ...]:
        """None for a phase in which the workers never part, or diverge."""
        fraction = self._experiment.control.peak_fraction or 0.0
        peaks = map(math.sqrt, self.squares)
        return tuple(fraction * peak if 0 < peak < math.inf else None for peak in peaks)
