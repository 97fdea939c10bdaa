"""The stability and generalization expressions of Zhu et al. 2022, as pure functions.

They are the paper's expressions, not guarantees. Theorem 1 assumes what it bounds, since its
assumption alone gives ε² ≤ s, and measured stability exceeds it on dense graphs. The slips of
the paper's proofs are kept; docs/theory.md lists them.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dsgd.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Constants:
    workers: int
    """m."""
    examples: int
    """N, of all workers together."""
    spectral_gap: float
    """1 − λ."""
    smoothness: float
    """L in ‖∇f(w; z) − ∇f(v; z)‖ ≤ L‖w − v‖^α."""
    alpha: float = 1.0
    spread: float
    """s = d(σ² + μ²), the largest mean square of a worker's weight difference."""
    phi: float = 0.0
    """φ_S, half the mean squared gradient of one example at the consensus model."""
    gradient_at_zero: float = 0.0
    """sup ‖∇f(0; z)‖, which only α = 0 needs."""
    p: float = 1.0
    """Any positive number."""


def growth(k: Constants, lr: float) -> float:
    """C, by which each step multiplies the bound."""
    return 2 * lr * k.smoothness * (1 - 1 / k.examples)


def theorem1(k: Constants, rates: ArrayLike, risks: ArrayLike) -> float:
    """For ε² after T steps, from the T rates η_t and the T risks r_t (or one for all).

    η₀ is the largest rate, as it is whenever the theorem applies.
    """
    rates, risks = np.asarray(rates, float), np.asarray(risks, float)
    if rates.ndim != 1 or risks.shape not in ((), rates.shape):
        raise InputError("rates: give one for each step, and one risk or as many as rates.")
    terms = _topology_term(k, rates) + _risk_term(k, rates, risks)
    return _discounted(growth(k, rates.max(initial=0)), terms)


def corollary2(k: Constants, lr: float, risk: float) -> float:
    """For ε² at any step, at a constant rate and with the largest r_t. Infinite unless C < 1."""
    return _fixed_point(k, lr, _topology_term(k, lr) + _risk_term(k, lr, risk))


def lemma3(k: Constants, stability_sq: float) -> float:
    """For the generalization gap, from ε². It needs ε_c² ≤ 1."""
    return _gap_factor(k) * stability_sq ** _exponent(k) + k.phi


def lemma3_tight(k: Constants, consensus_stability_sq: float) -> float:
    """Our tighter form of Lemma 3, from ε_c². It needs only the smoothness."""
    curved = k.smoothness * consensus_stability_sq ** _exponent(k) / (1 + k.alpha)
    return curved + math.sqrt(2 * k.phi * consensus_stability_sq)


def theorem4(k: Constants, lr: float, risk: float) -> float:
    """For the generalization gap, under the conditions of Corollary 2 and Lemma 3."""
    terms = _topology_term(k, lr), _risk_term(k, lr, risk)
    return _gap_factor(k) * sum(_fixed_point(k, lr, t) ** _exponent(k) for t in terms) + k.phi


@dataclass(frozen=True, kw_only=True)
class Consensus:
    """What Corollary 5 assumes of a run, besides α = 1."""

    t_gamma: int
    gamma_sq: float
    """Ξ² is at least this up to step t_Γ, and below it after."""
    peak_sq: float
    """K², the largest Ξ²."""
    gradient_bound: float
    """B ≥ ‖∇f‖."""


def corollary5_risks(k: Constants, run: Consensus, lr: float, steps: int) -> np.ndarray:
    """What Corollary 5 puts in place of each r_t."""
    t, smooth = np.arange(steps), k.smoothness
    distance_sq = np.where(t <= run.t_gamma, run.peak_sq, run.gamma_sq)
    curvature = lr * smooth * smooth
    noise = smooth * lr * lr * run.gradient_bound * run.gradient_bound / k.workers
    debt = curvature * (run.t_gamma + 1) * (run.peak_sq - distance_sq)
    return smooth * distance_sq + debt + (curvature * distance_sq + noise) * t


def corollary5_h(k: Constants, run: Consensus, lr: float, steps: int) -> float:
    """H = Σ C^(T−1−t) r_t, the part of Corollary 5 that grows with t_Γ."""
    return _discounted(growth(k, lr), corollary5_risks(k, run, lr, steps))


def corollary5(k: Constants, run: Consensus, lr: float, steps: int) -> float:
    """For the generalization gap under consensus control: Lemma 3 of Theorem 1, with those r_t."""
    return lemma3(k, theorem1(k, np.full(steps, lr), corollary5_risks(k, run, lr, steps)))


def _topology_term(k: Constants, lr: Any) -> Any:
    """D."""
    mixing = (1 - 1 / k.workers) * (1 - k.spectral_gap) ** 2 + 1 / k.workers
    return (1 + k.p / k.examples + (1 - 1 / k.examples) * lr) * k.spread * mixing


def _risk_term(k: Constants, lr: Any, risk: Any) -> Any:
    """A."""
    c = k.gradient_at_zero + k.smoothness
    if k.alpha:
        c = (1 + 1 / k.alpha) ** (k.alpha / (1 + k.alpha)) * k.smoothness ** (1 / (1 + k.alpha))
    return 2 / k.examples * (1 + 1 / k.p) * c * c * lr * lr * risk


def _exponent(k: Constants) -> float:
    return (1 + k.alpha) / 2


def _gap_factor(k: Constants) -> float:
    return k.smoothness / (1 + k.alpha) + 1 / 2


def _fixed_point(k: Constants, lr: float, term: float) -> float:
    return math.inf if growth(k, lr) >= 1 else float(term / (1 - growth(k, lr)))


def _discounted(factor: float, terms: np.ndarray) -> float:
    """Σ factor^(T−1−t) terms_t, which may be infinite."""
    with np.errstate(over="ignore"):
        powers = factor ** np.arange(len(terms), dtype=float)[::-1]
        return float((powers[terms != 0] * terms[terms != 0]).sum())
