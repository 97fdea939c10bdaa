"""Estimators for the constants of the bounds, as pure functions of what a run measures."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dsgd.statistics import mean_and_error

ALPHA_STEPS = 20
"""α is given to the nearest 1/20. The fit is no finer, and α = 1 is a condition of its own."""


@dataclass(frozen=True)
class Spread:
    """Of the weight differences Δ_k at one step, taken across the pairs."""

    sigma_sq: float
    """The largest of the workers' mean coordinate variances."""
    mu_sq: float
    """The largest ‖mean Δ_k‖² / d."""
    least_mu_sq: float
    correlation: float
    """Between two workers' Δ_k − mean Δ_k, on average. The bounds assume 0."""


def spread(
    mean_sq: np.ndarray,
    second_moment: np.ndarray,
    consensus_mean_sq: float,
    consensus_second_moment: float,
    pairs: int,
    parameters: int,
) -> Spread:
    """From each worker's ‖mean Δ_k‖² and mean ‖Δ_k‖², and the same two of the consensus model."""
    variances = (second_moment - mean_sq).clip(min=0)
    # The variance of the workers' sum is their own variances plus all covariances.
    of_sum = len(variances) ** 2 * (consensus_second_moment - consensus_mean_sq)
    most = np.sqrt(variances).sum() ** 2 - variances.sum()
    defined = np.count_nonzero(variances) > 1 and most > 0
    return Spread(
        sigma_sq=float(variances.max()) * pairs / (pairs - 1) / parameters,
        mu_sq=float(mean_sq.max()) / parameters,
        least_mu_sq=float(mean_sq.min()) / parameters,
        correlation=float((of_sum - variances.sum()) / most) if defined else math.nan,
    )


@dataclass(frozen=True)
class HolderFit:
    smoothness: float
    """L, the largest ratio seen, and so an underestimate."""
    alpha: float
    misfit: float = 1.0
    """How many times that ratio is its own example's smallest. A ReLU's kink makes it large."""


def holder_fit(distances: ArrayLike, gradient_distances: ArrayLike) -> HolderFit:
    """From [examples, moves] of ‖w − v‖ and of ‖∇f(w; z) − ∇f(v; z)‖.

    α is the slope of log on log within examples, or 1 if the moves give none.
    """
    x, y = np.asarray(distances, float), np.asarray(gradient_distances, float)
    usable = ((x > 0) & (y > 0) & np.isfinite(x + y)).all(1)
    run, rise = (np.log(v[usable]) - np.log(v[usable]).mean(1, keepdims=True) for v in (x, y))
    slope = (run * rise).sum() / (run * run).sum() if run.any() else 1.0
    alpha = round(float(np.clip(slope, 0, 1)) * ALPHA_STEPS) / ALPHA_STEPS
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(x > 0, y / x**alpha, 0)
        steepest = ratios[ratios.max(1).argmax()]
        return HolderFit(float(steepest.max()), alpha, float(steepest.max() / steepest.min()))


def phi(gradient_norms: ArrayLike, examples: int) -> tuple[float, float]:
    """φ_S and its standard error, from the gradient norms of a sample of the N examples."""
    mean, error = mean_and_error(np.asarray(gradient_norms, float) ** 2 / 2)
    return mean, error * math.sqrt(1 - np.size(gradient_norms) / examples)


def risk(worker_losses: ArrayLike, alpha: float) -> np.ndarray:
    """r_t from each worker's training loss F_S(w_k), along the last axis."""
    return (np.asarray(worker_losses, float).clip(min=0) ** (2 * alpha / (1 + alpha))).mean(-1)
