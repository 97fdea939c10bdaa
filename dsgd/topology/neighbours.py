"""The effective number of neighbours of Vogels et al. 2022, "Beyond spectral gap".

Each worker takes a random walk x ← P(√γ·x + noise). Alone, its variance would settle at 1/(1 − γ).
The effective number of neighbours is the factor by which gossip lowers that, in the mean over
workers and the rounds of a period. On an unbalanced graph, x is divided by the push-sum weight.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from dsgd.errors import InputError
from dsgd.topology.spectrum import fourier_modes, period_product
from dsgd.topology.topology import Topology

EXACT_LIMIT = 512
"""Above this many workers, m × m covariances take too long, and random probes stand in."""
PROBE_ENTRIES, MAX_STARTS, TAIL = 2**18, 32, 1e-3
MAX_ESTIMATED_DECAY = 0.999


def effective_neighbours(topology: Topology, decays: Sequence[float]) -> list[float]:
    """For each decay γ. It is 1 for a worker alone, and m on the complete graph."""
    gammas = np.array(decays, float)
    if not ((gammas >= 0) & (gammas < 1)).all():
        raise InputError(f"decay: expected numbers of at least 0 and below 1, got {list(decays)}.")
    if (modes := fourier_modes(topology)) is not None:
        variances = [_by_modes(np.abs(modes) ** 2, gamma) for gamma in gammas]
    elif is_estimated(topology):
        variances = list(_by_probes(topology, gammas))
    else:
        variances = [_by_covariance(topology, gamma) for gamma in gammas]
    return (1 / (1 - gammas) / variances).tolist()


def is_estimated(topology: Topology) -> bool:
    return topology.workers > EXACT_LIMIT and fourier_modes(topology) is None


def _by_modes(gains: NDArray[np.float64], gamma: float) -> float:
    variance = np.zeros(gains.shape[1])
    for gain in gains:
        variance = gain * (gamma * variance + 1)
    variance /= 1 - (gamma * np.minimum(gains, 1)).prod(axis=0)
    return float(np.mean([variance := gain * (gamma * variance + 1) for gain in gains]))


def _by_covariance(topology: Topology, gamma: float) -> float:
    noise = np.eye(topology.workers)

    def after(covariance: np.ndarray, turn: int) -> np.ndarray:
        matrix = topology.matrices[turn]
        return matrix @ (matrix @ (gamma * covariance + noise)).T

    covariance = np.zeros_like(noise)
    for turn in range(topology.period):
        covariance = after(covariance, turn)
    product, decay = period_product(topology), gamma**topology.period
    while decay > 1e-16:  # each pass doubles the periods that the sum covers
        covariance += decay * product @ covariance @ product.T
        product, decay = product @ product, decay**2
    variances = []
    for turn, weights in enumerate(_push_sum_weights(topology)):
        covariance = after(covariance, turn)
        variances.append(covariance.diagonal() / weights**2)
    return float(np.mean(variances))


def _by_probes(topology: Topology, gammas: NDArray[np.float64]) -> NDArray[np.float64]:
    """Follows one round's noise as it spreads, from several rounds of the period."""
    workers, period, rng = topology.workers, topology.period, np.random.default_rng(0)
    if gammas.max(initial=0) > MAX_ESTIMATED_DECAY:
        raise InputError(
            f"decay: {gammas.max():g} takes too long on this graph of {workers:,} workers. "
            f"Use at most {MAX_ESTIMATED_DECAY}."
        )
    starts = np.linspace(0, period, min(period, MAX_STARTS), endpoint=False).astype(int)
    weights, probes = _push_sum_weights(topology), PROBE_ENTRIES // workers // len(starts)
    variances = np.zeros((len(starts), len(gammas)))
    for start, total in zip(starts, variances, strict=True):
        signs = rng.choice([-1.0, 1.0], (workers, probes))
        # The noise's mean never fades, so it gets a column of its own and is not estimated.
        shared = np.full(workers, workers**-0.5)
        noise = np.column_stack([(signs - signs.mean(axis=0)) / probes**0.5, shared])
        for age in count():
            turn = (start + age) % period
            noise = topology.matrices[turn] @ noise
            variance = np.mean(np.einsum("ij,ij->i", noise, noise) / weights[turn] ** 2)
            total += gammas**age * variance
            rest = gammas ** (age + 1) / (1 - gammas)
            if not (rest * abs(variance - 1 / workers) > TAIL * total).any():
                total += rest * variance
                break
    return variances.mean(axis=0)


def _push_sum_weights(topology: Topology) -> list[NDArray[np.float64]]:
    """After each round of the period, once they have settled."""
    weights: np.ndarray = np.ones(topology.workers)
    if not topology.is_balanced:
        system = np.eye(topology.workers) - period_product(topology) + 1 / topology.workers
        weights = np.linalg.solve(system, weights)
    return [weights := matrix @ weights for matrix in topology.matrices]
