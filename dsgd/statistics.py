"""Means with their standard errors."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def mean_and_error(values: ArrayLike) -> tuple[float, float]:
    """Of independent values. One value has no standard error, and none no mean."""
    sample = np.asarray(values, float)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = sample.mean() if len(sample) else math.nan
        error = sample.std(ddof=1) / math.sqrt(len(sample)) if len(sample) > 1 else math.nan
    return float(mean), float(error)


def margin(error: float, count: int, risk: float = 0.05) -> float:
    """Half the width of the interval around a mean of `count` values, by Student's t."""
    return float(stdtrit(count - 1, 1 - risk / 2)) * error


def summarized(prefix: str, samples: dict[str, np.ndarray]) -> dict[str, float]:
    """Metrics: each sample's mean, and beside it its `_se`."""
    metrics = {}
    for name, values in samples.items():
        metrics[f"{prefix}/{name}"], metrics[f"{prefix}/{name}_se"] = mean_and_error(values)
    return metrics
