"""How fast each sampling scheme converges, given how much the losses disagree (Ma & Zhou 2020).

The mean of n L-smooth losses is minimized one loss at a time, with η = 1/L. An epoch is n steps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dsgd.errors import InputError
from dsgd.settings import DataSettings

DESCENT_STEPS = 500


@dataclass(frozen=True)
class Incoherence:
    mu: np.ndarray
    """Each loss's restricted strong convexity, from 0 to L."""
    L: float
    epsilon: float
    """Minimizer incoherence: the most that a loss exceeds its own minimum at a joint minimizer."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "mu", mu := np.asarray(self.mu, float))
        if mu.ndim != 1 or not len(mu) or not ((mu >= 0) & (mu <= self.L)).all() or not self.L > 0:
            raise InputError("mu: expected a value from 0 to L for each loss, and L above 0.")
        if not self.epsilon >= 0:
            raise InputError(f"epsilon: expected a number of at least 0, got {self.epsilon}.")

    @classmethod
    def of_quadratics(cls, hessians: ArrayLike, centres: ArrayLike) -> Self:
        """Exact, for the losses ½(θ − cᵢ)ᵀHᵢ(θ − cᵢ), given as [n, d, d] and [n, d]."""
        hessians, centres = np.asarray(hessians, float), np.asarray(centres, float)
        offsets = quadratics_minimizer(hessians, centres) - centres
        losses = np.einsum("ni,nij,nj->n", offsets, hessians, offsets) / 2
        spectra = np.linalg.eigvalsh(hessians).clip(min=0)  # a 0 may be rounded below itself
        return cls(spectra[:, 0], float(spectra.max()), max(float(losses.max()), 0.0))

    @classmethod
    def of_phase_retrieval(
        cls, vectors: ArrayLike, amplitudes: ArrayLike, start: ArrayLike
    ) -> Self:
        """Estimated at the full-batch solution that descent finds from `start`. No loss is curved.

        The complex vectors are [n, d], or [n, batch, d] for losses that are means of batches.
        """
        y = np.reshape(amplitudes, (len(np.asarray(amplitudes)), -1))
        a, x = np.reshape(vectors, (y.size, -1)), np.array(start, complex)
        adjoint = a.conj().T / np.linalg.norm(a, 2) ** 2
        for _ in range(DESCENT_STEPS):
            u = a @ x
            x -= (step := adjoint @ (u - y.ravel() * np.sign(u)))
            if np.linalg.norm(step) <= 1e-9 * np.linalg.norm(x):
                break
        excess = ((y - abs(a @ x).reshape(y.shape)) ** 2 - y.clip(max=0) ** 2).mean(1) / 2
        smoothness = np.linalg.norm(a.reshape(*y.shape, -1), 2, (1, 2)).max() ** 2 / y.shape[1]
        return cls(np.zeros(len(y)), float(smoothness), max(float(excess.max()), 0.0))

    @classmethod
    def of_checkpoints(
        cls,
        last_losses: np.ndarray,
        losses: np.ndarray,
        slopes: np.ndarray,
        distances_sq: np.ndarray,
        smoothness: float,
    ) -> Self:
        """Proxies for a network, whose last weights θ̂ stand for a minimizer.

        `losses` and `slopes` are ℓᵢ(θ) and ⟨∇ℓᵢ(θ), θ̂ − θ⟩, as [n, checkpoints θ].
        """
        moved = distances_sq > 0
        mu = 2 * (last_losses[:, None] - losses - slopes)[:, moved] / distances_sq[moved]
        return cls(mu.min(1).clip(0, smoothness), smoothness, max(float(last_losses.max()), 0.0))

    @property
    def q(self) -> np.ndarray:
        """What a step on each loss leaves of the squared distance."""
        return 1 - self.mu / self.L

    @property
    def alpha(self) -> float:
        """Curvature incoherence: the product of all qᵢ."""
        return math.exp(self.log_alpha)

    def order_factor(self, order: Sequence[int] | None = None) -> float:
        """M(π): how much of its steps' errors an epoch keeps. By default in the stored order."""
        count = len(self.mu)
        visits = np.arange(count) if order is None else np.asarray(order)
        if not np.array_equal(np.sort(visits), np.arange(count)):
            raise InputError(f"order: expected each index from 0 to {count - 1} once.")
        return 1 + float(np.cumprod(self.q[visits][:0:-1]).sum())

    def mean_order_factor(self) -> float:
        """M̄, the mean of M(π) over all orders."""
        if not self.mu.any():
            return float(len(self.mu))
        # means[j] is the mean product of j different qᵢ, among the first k.
        means = np.eye(1, len(self.mu) + 1)[0]
        for k, q in enumerate(self.q, 1):
            j = np.arange(1, k + 1)
            means[j] = ((k - j) * means[j] + j * q * means[j - 1]) / k
        return float(means[:-1].sum())

    def rate(self, sampling: str) -> float:
        """ρ: what an epoch leaves of the squared distance to the minimizers."""
        if _scheme(sampling) == "random":
            return float(self.q.mean() ** len(self.mu))
        return self.alpha

    def floor(self, sampling: str, order: Sequence[int] | None = None) -> float:
        """The bound's limit. It is infinite if the losses disagree and none is curved."""
        scheme = _scheme(sampling)
        if not self.epsilon or not self.mu.any():
            return math.inf if self.epsilon else 0.0
        if scheme == "random":
            return 2 * self.epsilon / float(self.mu.mean())
        factor = self.order_factor(order) if scheme == "incremental" else self.mean_order_factor()
        return 2 * self.epsilon * factor / (self.L * -math.expm1(self.log_alpha))

    def bound(
        self, sampling: str, epochs: int, start: float, order: Sequence[int] | None = None
    ) -> float:
        """On the expected squared distance after whole epochs, if it was `start` at first."""
        if math.isinf(floor := self.floor(sampling, order)):
            return floor if epochs else start
        left = self.rate(sampling) ** epochs
        return left * start + (1 - left) * floor

    @property
    def log_alpha(self) -> float:
        with np.errstate(divide="ignore"):
            return float(np.log1p(-self.mu / self.L).sum())


def quadratics_minimizer(hessians: ArrayLike, centres: ArrayLike) -> np.ndarray:
    """Of their sum. Of many, the shortest."""
    hessians, centres = np.asarray(hessians, float), np.asarray(centres, float)
    return np.linalg.lstsq(hessians.sum(0), np.einsum("nij,nj->i", hessians, centres))[0]


def _scheme(sampling: str) -> str:
    return DataSettings(sampling=sampling).sampling.removesuffix("_shared")
