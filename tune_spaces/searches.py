"""Where a sweep's next point comes from: a list, or Optuna."""

import json
import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Protocol

from tune_spaces.dimensions import Dimension
from tune_spaces.points import Point, point_at
from tune_spaces.space import MAX_TRIALS, SearchSpace

if TYPE_CHECKING:
    import optuna

MAX_REPEATS = 100
"""Optuna is asked this often for a point that has not been tried, before its search ends."""


class Search(Protocol):
    most: int
    """The trials that it may ask for."""
    at_once: int
    """The trials that may usefully run side by side."""

    def ask(self, trial: int) -> Point | None: ...

    def tell(self, trial: int, loss: float) -> None:
        """Lower is better, and NaN is a trial with no result."""


def search_of(space: SearchSpace, points: Sequence[Point]) -> Search:
    return OptunaSearch(space) if space.search == "optuna" else ListedSearch(points)


class ListedSearch:
    def __init__(self, points: Sequence[Point]) -> None:
        self.most = self.at_once = len(points)
        self._points = iter(points)

    def ask(self, trial: int) -> Point | None:
        return next(self._points, None)

    def tell(self, trial: int, loss: float) -> None:
        pass


class OptunaSearch:
    """A study for each variant, so that all get the same number of trials."""

    def __init__(self, space: SearchSpace) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space
        self.most = min(space.samples * len(space.arms), space.max_trials or MAX_TRIALS)
        self.at_once = max(2, self.most // 4)  # most trials should start with results to learn from
        at_random = min(10, max(3, space.samples // 3))
        self._studies = {
            name: optuna.create_study(
                sampler=optuna.samplers.TPESampler(
                    seed=space.search_seed, n_startup_trials=at_random
                )
            )
            for name in space.arms
        }
        self._turns = cycle(space.arms)
        self._left = dict.fromkeys(space.arms, space.samples)
        self._running: dict[int, tuple[str, optuna.Trial]] = {}
        self._losses: dict[str, float | None] = {}

    def ask(self, trial: int) -> Point | None:
        while trial < self.most and any(self._left.values()):
            if not self._left[variant := next(self._turns)]:
                continue
            self._left[variant] -= 1
            for _ in range(MAX_REPEATS):
                asked = self._studies[variant].ask()
                dimensions = self._space.arms[variant].space
                values = {key: _suggested(asked, key, d) for key, d in dimensions.items()}
                if (identity := json.dumps([variant, values], default=id)) not in self._losses:
                    self._losses[identity], self._running[trial] = None, (identity, asked)
                    return point_at(self._space, variant, values)
                if (known := self._losses[identity]) is not None:
                    asked.study.tell(asked, known)
            self._left[variant] = 0
        return None

    def tell(self, trial: int, loss: float) -> None:
        identity, asked = self._running.pop(trial)
        # Optuna ignores a failed trial, and would go back to where it failed.
        self._losses[identity] = loss = loss if math.isfinite(loss) else math.inf
        asked.study.tell(asked, loss)


def _suggested(trial: "optuna.Trial", key: str, dimension: Dimension) -> Any:
    if dimension.is_list:  # by index, since Optuna stores only plain values
        return dimension.values[trial.suggest_categorical(key, range(len(dimension.values)))]
    if dimension.kind == "randint":
        return trial.suggest_int(key, *dimension.ends)
    logarithmic = dimension.kind == "loguniform"
    return dimension.rounded(trial.suggest_float(key, *dimension.ends, log=logarithmic))
