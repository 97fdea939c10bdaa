"""How Gaussian the weight differences of one layer are, as Zhu et al. 2022 assume.

Coordinates are dependent, so there are no p-values.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from dsgd import randomness
from dsgd.problem import Problem
from dsgd.stability.layers import named_layer
from dsgd.training.rows import RowLayout

STATISTICS = (
    "skewness",
    "excess_kurtosis",
    "ks_distance",
    "worker_ks_distance",
    "worker_correlation",
)
MAX_VALUES = 2**19
"""Of one pair, over all workers. A larger layer gives a fixed random sample of its coordinates."""
MAX_POOLED = 2**18
MAX_WORKERS_IN_MATRIX = 256


@dataclass(frozen=True)
class GaussianCheck:
    layer: str
    """Its name and type."""
    workers: int
    statistics: dict[str, np.ndarray]
    """Each of `STATISTICS`, for each pair that differs in this layer."""
    values: np.ndarray
    """A sample of the differences of all those pairs, each standardized on its own."""
    correlations: np.ndarray
    """Between the first 256 workers' differences, averaged over pairs. NaN if never defined."""


class Differences:
    """Those of one layer at one evaluation, gathered pair by pair."""

    def __init__(self, problem: Problem, layout: RowLayout) -> None:
        experiment = problem.experiment
        self._layer, self._workers = named_layer(problem), experiment.workers
        # In the module's own order of coordinates, whatever the order within a row.
        places = layout.views(torch.arange(layout.width))
        columns = torch.cat([places[name].flatten() for name in self._layer.parameters])
        if len(columns) > (most := MAX_VALUES // experiment.workers):
            purpose = randomness.Purpose.COORDINATES
            order = randomness.permutation(experiment.stability_seed, purpose, len(columns))
            columns = columns[np.sort(order[:most])]
        self._columns = columns
        self._share = max(MAX_POOLED // experiment.stability.twins, 1)
        self._rows: list[list[float]] = []
        self._values = [np.zeros(0, np.float32)]
        shown = min(experiment.workers, MAX_WORKERS_IN_MATRIX)
        self._products, self._counts = np.zeros((2, shown, shown))

    def sample(self, base: Tensor, twin: Tensor) -> np.ndarray:
        """This cohort's differences, as [workers, coordinates]."""
        return (base[:, self._columns] - twin[:, self._columns].cpu()).numpy()

    def add(self, differences: np.ndarray) -> None:
        """One pair's, of all workers."""
        differences = differences.astype(np.float64)
        if not np.isfinite(differences).all() or not 0 < differences.std() < math.inf:
            return
        values = np.sort((differences - differences.mean()).ravel() / differences.std())
        squares = values * values
        skewness, kurtosis = (squares * values).mean(), (squares * squares).mean() - 3
        self._rows.append([skewness, kurtosis, _ks_distance(values), *self._by_worker(differences)])
        kept = min(self._share, len(values))  # evenly spaced ranks keep the distribution's shape
        ranks = (np.arange(kept) + 0.5) * len(values) / kept
        self._values.append(values[ranks.astype(int)].astype(np.float32))

    def _by_worker(self, differences: np.ndarray) -> tuple[float, float]:
        """Of the workers that differ from the base, each standardized alone: the KS distance,
        and the mean correlation between two of them."""
        units = torch.from_numpy(differences - differences.mean(1, keepdims=True))
        norms = units.norm(dim=1, keepdim=True)
        units, reached = units / norms.where(norms > 0, 1), (norms > 0).double()
        shown = slice(len(self._counts))
        self._products += (units[shown] @ units[shown].T).numpy()
        self._counts += (reached[shown] @ reached[shown].T).numpy()
        count = float(reached.sum())
        values = units[reached[:, 0] > 0].numpy().ravel() * math.sqrt(units.shape[1])
        products = float(units.sum(0).square().sum()) - count
        return (
            _ks_distance(np.sort(values)) if count else math.nan,
            products / (count * (count - 1)) if count > 1 else math.nan,
        )

    def check(self) -> GaussianCheck:
        columns = np.array(self._rows).reshape(-1, len(STATISTICS)).T
        return GaussianCheck(
            self._layer.label,
            self._workers,
            dict(zip(STATISTICS, columns, strict=True)),
            np.concatenate(self._values),
            self._products / np.where(self._counts > 0, self._counts, np.nan),
        )


def _ks_distance(ordered: np.ndarray) -> float:
    """From the standard normal. Importing scipy.stats for this would take a second."""
    above = ndtr(ordered) - np.arange(len(ordered)) / len(ordered)
    return float(max(above.max(), 1 / len(ordered) - above.min()))
