"""Ranking trials by their mean over seeds, and saying how far that can be trusted."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsgd.errors import InputError
from dsgd.statistics import margin, mean_and_error
from orchestrator.sweeps.results import Trial
from orchestrator.tables import counted
from tune_spaces import SearchSpace
from tune_spaces.dimensions import Dimension, is_number
from tune_spaces.points import point_at, shown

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
        elif tied := [t for t in self.ranked[1:] if self.difference(t).may_be_zero]:
            named = [t.group or f"trial {t.number}" for t in self.leaders if t in tied]
            others = len(tied) - len(named)
            named += [counted(others, "other trial" if named else "trial")] * (others > 0)
            yield (
                f"Over {seeds} seeds, paired 95% intervals show no difference between the best "
                f"and {_listed(named)}."
            )

    def _edges(self) -> Iterator[str]:
        found = defaultdict(list)
        for trial in self.leaders if self.best and self.best.group else self.ranked[:1]:
            for key, dimension in self._space.arms[trial.params.get("variant")].space.items():
                end = key not in self._space.compared and _end(dimension, trial.params[key])
                if end and self._can_go_on(trial, key, end):
                    found[key, end].append(f"{shown(trial.params[key])} for {trial.group}")
        for (key, end), where in found.items():
            values = _listed([text.removesuffix(" for ") for text in where])
            yield f"The best {key} is at the {end} end of its range ({values}). Widen the range."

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
            causes = _listed([f"{count} {cause}" for cause, count in left_out.items()])
            yield f"Of {counted(len(self._trials), 'trial')}, {causes}."
        groups = dict.fromkeys(trial.group for trial in self._trials)
        if self.ranked and (lost := [g for g in groups if all(g != t.group for t in self.leaders)]):
            yield f"No trial ranks for {_listed(lost)}."


def _end(dimension: Dimension, value: object) -> str | None:
    if not all(map(is_number, dimension.values)) or len(set(dimension.values)) < 2:
        return None
    if dimension.is_list:
        return {min(dimension.values): "low", max(dimension.values): "high"}.get(value)
    assert isinstance(value, int | float) and math.isfinite(value)
    share = dimension.share_of(value)
    return "low" if share <= EDGE else "high" if share >= 1 - EDGE else None


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
