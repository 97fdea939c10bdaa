"""A search and its early stopping, as Ray Tune's searcher and scheduler."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from dsgd import randomness
from tune_spaces.points import Point

EARLY_RUNGS = (0.25, 0.5)
"""ASHA judges a trial at these shares of its first run, and then after 1, 2, 4, ... runs."""


class Points(Protocol):
    def ask(self) -> tuple[int, Point] | None: ...
    def tell(self, trial: int, loss: float, stopped_at: float | None) -> None: ...


class PointSearcher(Searcher):
    """Trials report a `loss`, in which lower is better whatever the metric."""

    def __init__(self, search: Points, configure: Callable[[int, Point], dict[str, Any]]) -> None:
        super().__init__(metric="loss", mode="min")
        self._search, self._configure = search, configure
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if (asked := self._search.ask()) is None:
            return Searcher.FINISHED
        self._numbers[trial_id], point = asked
        return self._configure(*asked) | {"group": point.group}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        result = result or {}
        loss, stopped_at = result.get("loss", math.nan), result.get("runs")
        self._search.tell(
            self._numbers[trial_id], loss, None if result.get("whole") else stopped_at
        )

    def save(self, checkpoint_path: str) -> None:
        """Nothing: the sweep's folder is its record."""


class Scheduler(FIFOScheduler):
    """With ASHA, each compared group has a race of its own, so none loses all of its trials."""

    def __init__(self, asha: bool, seeds: int) -> None:
        super().__init__()
        self._asha = asha
        self._races: dict[str, ASHAScheduler] = defaultdict(
            lambda: ASHAScheduler(
                time_attr="runs",
                metric="loss",
                mode="min",
                max_t=seeds,
                grace_period=EARLY_RUNGS[0],  # type: ignore[arg-type]
                reduction_factor=2,
                stop_last_trials=False,
            )
        )

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        if self._asha:
            # ASHA draws from numpy's global generator, which a model being built may be using.
            with randomness.seeded(0, randomness.Purpose.START):
                self._races[trial.config["group"]].on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if not self._asha:
            return self.CONTINUE
        if not math.isfinite(result.get("loss", 0)):  # ASHA itself never stops a NaN
            return self.STOP
        return self._races[trial.config["group"]].on_trial_result(tune_controller, trial, result)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest gets a free actor. An older one would kill its own, half started, for it."""
        waiting = (t for t in reversed(tune_controller.get_trials()) if t.status == Trial.PENDING)
        return next(waiting, None)

    def save(self, checkpoint_path: str) -> None:
        """Nothing: the sweep's folder is its record."""
