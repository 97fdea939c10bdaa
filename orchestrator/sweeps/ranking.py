"""Ranking trials by their mean over seeds, and saying how far that can be trusted."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsgd.errors import InputError
from dsgd.statistics import margin, mean_and_error
from orchestrator.sweeps.results import Trial
from orchestrator.tables import counted, listed
from tune_spaces import SearchSpace
from tune_spaces.dimensions import Dimension, is_number, shown
from tune_spaces.points import groups, point_at

TOP = 5
"""The leaders, if nothing is compared."""
EDGE = 0.1
"""The outer share of a range, at each end."""


@dataclass(frozen=True)
class Interval:
    mean: float
    half: float
    """Of its 95% width. NaN from one seed."""

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> "Interval":
        mean, error = mean_and_error(values)
        return cls(mean, margin(error, len(values)))

    @property
    def may_be_zero(self) -> bool:
        return not abs(self.mean) > self.half


class Ranking:
    def __init__(self, space: SearchSpace, mode: str, trials: Sequence[Trial]) -> None:
        self._space, self._trials = space, trials
        sign = 1 if mode == "min" else -1
        scored = (t for t in trials if t.status == "finished" and np.isfinite(t.scores).all())
        self.ranked = sorted(
            scored, key=lambda t: (sign * np.mean(t.scores), t.metrics["gossip/bytes"], t.number)
        )
        firsts = {trial.group: trial for trial in reversed(self.ranked)}
        self.leaders = [trial for trial in self.ranked if firsts[trial.group] is trial]
        if not any(trial.group for trial in trials):
            self.leaders = self.ranked[:TOP]

    @property
    def best(self) -> Trial | None:
        return self.ranked[0] if self.ranked else None

    def difference(self, trial: Trial) -> Interval:
        """From the best, seed by seed: a seed gives every trial the same start and batches."""
        return Interval.of(np.subtract(trial.scores, self.ranked[0].scores))

    def notes(self) -> list[str]:
        return [*self._ties(), *self._edges(), *self._missing()]

    def _ties(self) -> Iterator[str]:
        seeds = len(self._space.trial_seeds)
        if len(self.ranked) > 1 and seeds == 1:
            yield "One seed gives no intervals, so the order may be chance. Try seeds=[0,1,2]."
        elif len(self.ranked) > 1:
            tied = [trial for trial in self.ranked[1:] if self.difference(trial).may_be_zero]
            if beaten := [t.group for t in self.leaders[1:] if t.group and t not in tied]:
                yield f"Paired over {seeds} seeds, the best is ahead of {listed(beaten)} (95%)."
            named = [t.group for t in self.leaders if t.group and t in tied]
            others = [f"trial {t.number}" for t in tied if not (t.group and t in self.leaders)]
            if tied:
                yield (
                    f"Paired over {seeds} seeds, 95% intervals show no difference between the best "
                    f"and {listed(named + others)}."
                )

    def _edges(self) -> Iterator[str]:
        found = defaultdict(list)
        for trial in self.leaders if self.best and self.best.group else self.ranked[:1]:
            for key, dimension in self._space.arms[trial.params.get("variant")].space.items():
                end = key not in self._space.compared and _end(dimension, trial.params[key])
                if end and self._has_rival(trial, key) and self._can_go_on(trial, key, end):
                    found[key, end].append(f"{shown(trial.params[key])} for {trial.group}")
        for (key, end), where in found.items():
            values = listed([text.removesuffix(" for ") for text in where])
            yield f"The best {key} is at the {end} end of its range ({values}). Widen the range."

    def _has_rival(self, trial: Trial, key: str) -> bool:
        """After a cut, the best value may be the only one that was tried."""
        lost = {"finished", "diverged", *["stopped"] * (self._space.early_stopping == "asha")}
        rivals = (t for t in self._trials if t.group == trial.group and t.status in lost)
        return any(rival.params[key] != trial.params[key] for rival in rivals)

    def _can_go_on(self, trial: Trial, key: str, end: str) -> bool:
        """Not where the setting itself ends, as a momentum does at 0."""
        values = dict(trial.params)
        value, variant = values[key], values.pop("variant", None)
        step = 1 if isinstance(value, int) else abs(value) / 100 or 0.01
        values[key] = value + (step if end == "high" else -step)
        try:
            point_at(self._space, variant, values)
        except InputError:
            return False
        return True

    def _missing(self) -> Iterator[str]:
        ranked = {trial.number for trial in self.ranked}
        left_out = Counter(
            {"finished": f"had no finite {self._space.metric}", "stopped": "stopped early"}.get(
                trial.status, trial.status
            )
            for trial in self._trials
            if trial.number not in ranked
        )
        if left_out:
            causes = listed([f"{count} {cause}" for cause, count in left_out.items()])
            yield f"Of {counted(len(self._trials), 'trial')}, {causes}."
        if self._trials and not self.ranked:
            hint = " Try a lower optimizer.lr." * ("diverged" in left_out)
            yield f"No trial ranks, so there is no best.yaml.{hint}"
        led = {trial.group for trial in self.leaders}
        if led and (lost := [group for group in groups(self._space) if group not in led]):
            yield f"No trial ranks for {listed(lost)}."


def _end(dimension: Dimension, value: object) -> str | None:
    if not all(map(is_number, dimension.values)) or len(set(dimension.values)) < 2:
        return None
    if dimension.is_list:
        return {min(dimension.values): "low", max(dimension.values): "high"}.get(value)
    assert isinstance(value, int | float) and math.isfinite(value)
    share = dimension.share_of(value)
    return "low" if share <= EDGE else "high" if share >= 1 - EDGE else None
