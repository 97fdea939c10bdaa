"""Where a sweep's next point comes from: a list, or Optuna."""

import math
import warnings
from collections.abc import Sequence
from itertools import cycle, islice, product
from typing import TYPE_CHECKING, Any, Protocol

from dsgd import lookup
from tune_spaces.dimensions import Dimension
from tune_spaces.points import Point, point_at
from tune_spaces.space import MAX_TRIALS, SearchSpace
from tune_spaces.variants import Variant

if TYPE_CHECKING:
    import optuna

MAX_REPEATS = 10
"""When TPE has proposed this many points that were tried before, the next is drawn at random."""


Drawn = dict[str, Any]


class Search(Protocol):
    most: int
    """The trials that it may ask for."""
    at_once: int
    """The trials that may usefully run side by side."""

    def ask(self, trial: int, drawn: Drawn | None = None) -> Point | None:
        """With what was `drawn` for it before, the same point again."""

    def drawn(self, trial: int) -> Drawn: ...

    def tell(self, trial: int, loss: float, stopped_at: float | None = None) -> None:
        """Lower is better, and NaN is no result. ASHA may have stopped it after so many runs."""


def search_of(space: SearchSpace, points: Sequence[Point]) -> Search:
    return OptunaSearch(space) if space.search == "optuna" else ListedSearch(points)


class ListedSearch:
    def __init__(self, points: Sequence[Point]) -> None:
        self.most = self.at_once = len(points)
        self._points = iter(points)

    def ask(self, trial: int, drawn: Drawn | None = None) -> Point | None:
        return next(self._points, None)

    def drawn(self, trial: int) -> Drawn:
        return {}

    def tell(self, trial: int, loss: float, stopped_at: float | None = None) -> None:
        pass


class OptunaSearch:
    """A study for each variant, so that all get the same number of trials."""

    def __init__(self, space: SearchSpace) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space
        self._left = {name: int(min(space.samples, _size(arm))) for name, arm in space.arms.items()}
        self.most = min(sum(self._left.values()), space.max_trials or MAX_TRIALS)
        self.at_once = max(2, self.most // 4)  # most trials should start with results to learn from
        self._at_random = optuna.samplers.RandomSampler(space.search_seed)
        self._studies = {}
        for name, arm in space.arms.items():
            early = min(10, max(3, space.samples // 3))
            sampler = optuna.samplers.TPESampler(seed=space.search_seed, n_startup_trials=early)
            study = self._studies[name] = optuna.create_study(sampler=sampler)
            compared = {
                k: range(len(d.values)) for k, d in arm.space.items() if k in space.compared
            }
            for indices in islice(product(*compared.values()), space.samples):  # each group once
                study.enqueue_trial(dict(zip(compared, indices, strict=True)))
        self._turns = cycle(space.arms)
        self._running: dict[int, optuna.Trial] = {}
        self._tried: set[object] = set()

    def ask(self, trial: int, drawn: Drawn | None = None) -> Point | None:
        from optuna.samplers import PartialFixedSampler
        from optuna.trial import TrialState

        if trial >= self.most:
            return None
        variant = next(name for name in self._turns if self._left[name])
        self._left[variant] -= 1
        study, dimensions = self._studies[variant], self._space.arms[variant].space
        own = study.sampler
        for attempt in range(100 * self._space.samples):
            study.sampler = own if attempt < MAX_REPEATS else self._at_random
            if drawn:
                with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
                    study.sampler = PartialFixedSampler(drawn, study.sampler)
            asked = study.ask()
            values = {key: _suggested(asked, key, d) for key, d in dimensions.items()}
            study.sampler = own
            if (identity := lookup.identity([variant, values])) not in self._tried:
                self._tried.add(identity)
                self._running[trial] = asked
                return point_at(self._space, variant, values)
            study.tell(asked, state=TrialState.FAIL)
        return None  # rounding has left a range with fewer values than samples

    def drawn(self, trial: int) -> Drawn:
        return self._running[trial].params

    def tell(self, trial: int, loss: float, stopped_at: float | None = None) -> None:
        from optuna.trial import TrialState

        asked = self._running.pop(trial)
        if stopped_at and math.isfinite(loss):  # an early score is no rival for a final one
            asked.report(loss, round(100 * stopped_at))
            asked.study.tell(asked, state=TrialState.PRUNED)
        elif math.isfinite(loss):
            asked.study.tell(asked, loss)
        else:  # TPE ignores a failed trial, and would go back there. It ranks this one last.
            asked.study.tell(asked, state=TrialState.PRUNED)


def _size(variant: Variant) -> float:
    return math.prod(dimension.size for dimension in variant.space.values())


def _suggested(trial: "optuna.Trial", key: str, dimension: Dimension) -> Any:
    if dimension.is_list:  # by index, since Optuna stores only plain values
        return dimension.values[trial.suggest_categorical(key, range(len(dimension.values)))]
    if dimension.kind == "randint":
        return trial.suggest_int(key, *dimension.ends)
    logarithmic = dimension.kind == "loguniform"
    return dimension.rounded(trial.suggest_float(key, *dimension.ends, log=logarithmic))
